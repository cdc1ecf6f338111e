"""A form in which a reader asks a question about a paragraph of their own."""

from collections.abc import Callable
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.show.views import show_continuation, show_span


def answer_box(
    answer: Callable[[str, str], tuple[int, int, float]], paragraph: str = "", question: str = ""
) -> Any:
    """An ipywidgets form. `answer(paragraph, question)` gives a start, an end and a confidence."""
    import ipywidgets as widgets

    class Form(widgets.VBox):
        def _repr_mimebundle_(self, **options: Any) -> Any:
            """Where there is no kernel, a reader sees the present answer in place of the form."""
            return super()._repr_mimebundle_(**options) | {"text/html": output.value}

        def __repr__(self) -> str:
            return "Run this cell to get the box."

    wide = {"width": "95%"}
    text = widgets.Textarea(paragraph, placeholder="Your paragraph", rows=7, layout=wide)
    asked = widgets.Text(question, placeholder="Your question", layout=wide)
    button, output = widgets.Button(description="Answer", button_style="primary"), widgets.HTML()

    def show(is_first: bool = False) -> None:
        button.disabled, output.value = True, "<i>Reading.</i>"
        try:
            if not (text.value.strip() and asked.value.strip()):
                raise CourseError("Give a paragraph and a question.")
            view = show_span(text.value, asked.value, *answer(text.value, asked.value))
        except KeyboardInterrupt:
            if is_first:  # the cell is still running, and has to stop too
                raise
            view = show_continuation("Stopped.", "")
        except Exception as error:  # a widget would hide it, and `answer` is the reader's own code
            view = show_continuation(f"{error}" or repr(error), "")
        button.disabled, output.value = False, view._repr_html_()

    button.on_click(lambda _: show())
    # The Enter key. `on_submit` is deprecated, and `observe` would also fire on leaving the field.
    asked.on_msg(lambda _, message, __: show() if message.get("event") == "submit" else None)
    show(is_first=True)
    return Form([text, asked, button, output])
