"""A whole run on one page, which opens offline and can be passed on."""
