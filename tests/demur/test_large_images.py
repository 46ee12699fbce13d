"""Images that are far larger than a model's input."""

import pytest
from PIL import Image

from demur.data.images import read_images, usual_shape
from demur_runtime.errors import DemurError


@pytest.mark.parametrize("size", [(1, 65_536), (65_536, 1)])
def test_an_overlong_strip_is_refused_with_the_limit(tmp_path, size):
    Image.new("L", size).save(path := tmp_path / "strip.png")
    with pytest.raises(DemurError, match=r"png is .* a side is 65,535; scale it down$"):
        read_images([path], (8, 8, 1))


@pytest.mark.parametrize(("spot", "channels"), [("white", 1), ("red", 3)])
def test_a_small_spot_of_colour_makes_three_channels(tmp_path, spot, channels):
    image = Image.linear_gradient("L").resize((960, 480)).convert("RGB")
    image.paste(spot, (500, 200, 503, 203))
    image.save(path := tmp_path / "photo.png")
    with pytest.warns(UserWarning, match="resized"):
        assert usual_shape([path]) == (48, 96, channels)
