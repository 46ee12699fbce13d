"""The TFLite formats, float and integer, and their folders for TFLite Micro."""
