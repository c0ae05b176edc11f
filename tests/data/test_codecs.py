import pytest

import driftguide
from tests.helpers import flat, save_image


@pytest.mark.parametrize("suffix", ["avif", "webp"])
def test_the_installed_pillow_has_the_optional_codecs(tmp_path, suffix):
    image = driftguide.read_images(save_image(tmp_path / f"white.{suffix}", flat(255, (8, 8, 3))))[0][0]
    assert image.min() > 0.95
