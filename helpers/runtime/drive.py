"""Google Drive, for what has to outlive a Colab machine."""

import os

from helpers.errors import CourseError

MOUNT = "/content/drive"


def write_to_drive() -> None:
    """Mount Drive and put the output folder there, for this process and any that it starts."""
    try:
        from google.colab import drive
    except ImportError:
        raise CourseError(
            "drive=True works only on Colab. Elsewhere, leave it False, and choose a folder with "
            "the environment variable COURSE_OUTPUT."
        ) from None
    try:
        drive.mount(MOUNT)
    except Exception as error:  # Colab has error classes of its own, and Kaggle imitates it
        raise CourseError(
            f"Google Drive was not mounted ({error}). On Colab, run the cell again and allow "
            "access. Or go on with drive=False."
        ) from None
    os.environ["COURSE_OUTPUT"] = f"{MOUNT}/MyDrive/hub-to-tpu"
