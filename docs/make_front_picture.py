"""Draw images/front.png, for the README and the front page: python docs/make_front_picture.py."""

from pathlib import Path

from sklearn_sspn._cli._demo import compare, draw

PATH = Path(__file__).parent / "images" / "front.png"

if __name__ == "__main__":
    draw(compare(seed=0), n_scenes=2).savefig(PATH, dpi=100)
