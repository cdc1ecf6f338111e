"""The one error of the package. It has a file to itself, since that needs no slow import."""


class CourseError(ValueError):
    """A `ValueError` that the user can put right. The message says what, where and how."""
