"""Trains examples/models/digits: "$(scripts/venv)/bin/python" examples/digits/train.py

The data is the copy in scikit-learn of "Optical Recognition of Handwritten Digits" by E. Alpaydin
and C. Kaynak: images of 8 by 8 pixels, each from 0 (paper) to 16 (ink).
"""

from pathlib import Path

from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

VERSION_FOLDER = Path(__file__).parent.parent / "models/digits/1"
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def main() -> None:
    images, digits = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(images, digits, random_state=0)
    classifier = LogisticRegression(C=0.01, max_iter=1000).fit(train_x, train_y)
    print(f"accuracy on {len(test_y)} held-out images: {classifier.score(test_x, test_y):.3f}")

    model = to_onnx(
        classifier,
        name="digits",
        initial_types=[("pixels", FloatTensorType([None, 64]))],
        options={"zipmap": False},
    )
    VERSION_FOLDER.mkdir(parents=True, exist_ok=True)
    (VERSION_FOLDER / "model.onnx").write_bytes(model.SerializeToString())
    (VERSION_FOLDER / "labels.txt").write_text("\n".join(LABELS) + "\n")


if __name__ == "__main__":
    main()
