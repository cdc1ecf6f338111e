"""Forms for a notebook: one for prompts and decoding methods, and two for questions."""

from collections.abc import Callable
from typing import Any

from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.layers import CausalLM
from helpers.toolbox.data.passages import SourcedAnswer
from helpers.toolbox.editions import gettext
from helpers.toolbox.show.views import View, show_continuation, show_sourced, show_span
from helpers.toolbox.text.generation import generate, stream

WIDE = {"width": "95%"}


def playground(model: CausalLM, tokenizer: PreTrainedTokenizerFast, prompt: str = "") -> Any:
    """An ipywidgets form. Make it the last line of a cell."""
    import ipywidgets as widgets

    class Form(widgets.VBox):
        def __repr__(self) -> str:  # what a reader sees where there is no kernel
            return gettext("Run this cell to get the playground.")

    def slider(kind: Any, label: str, value: float, low: float, high: float, step: float) -> Any:
        look = {"style": {"description_width": "9em"}, "layout": {"width": "32em"}}
        return kind(value, min=low, max=high, step=step, description=label, **look)

    methods: dict[str, dict[str, Any]] = {
        gettext("greedy"): {},
        gettext("sampling"): {"do_sample": True},
        gettext("4 beams"): {"num_beams": 4},
    }
    box = widgets.Textarea(prompt, placeholder=gettext("Your prompt"), layout=WIDE)
    method = widgets.ToggleButtons(options=list(methods), value=gettext("sampling"))
    always = {
        "max_new_tokens": slider(widgets.IntSlider, gettext("new tokens"), 30, 1, 64, 1),
        "repetition_penalty": slider(
            widgets.FloatSlider, gettext("repetition penalty"), 1, 1, 2, 0.05
        ),
    }
    sampling = {
        "temperature": slider(widgets.FloatSlider, gettext("temperature"), 0.8, 0.1, 2, 0.1),
        "top_k": slider(widgets.IntSlider, "top-k", 50, 1, 128, 1),
        "top_p": slider(widgets.FloatSlider, "top-p", 1, 0.05, 1, 0.05),
    }
    button = widgets.Button(description=gettext("Continue"), button_style="primary")
    output = widgets.HTML()

    def choose(_: object) -> None:
        for control in sampling.values():
            control.disabled = "do_sample" not in methods[method.value]

    def write(_: object) -> None:
        controls = always | (sampling if "do_sample" in methods[method.value] else {})
        options = methods[method.value] | {name: x.value for name, x in controls.items()}
        button.disabled = True
        given = box.value
        text = ""
        output.value = gettext("<i>Working. A method's first use compiles it.</i>")
        try:
            pieces = (generate if "num_beams" in options else stream)(
                model, tokenizer, given, **options
            )
            for piece in pieces:
                text += piece  # cutting a font for each piece would take longer than writing it
                output.value = show_continuation(given, text)._repr_html_(with_font=False)
            # "Most likely", because a token or two may also be only a part of a character.
            nothing = gettext("The model added nothing. Most likely it ended the text at once.")
            note = "" if text else f"<i>{nothing}</i>"
            output.value = show_continuation(given, text)._repr_html_() + note
        except KeyboardInterrupt:
            note = gettext("<i>Stopped.</i>")
            output.value = show_continuation(given, text)._repr_html_() + note
        except Exception as error:  # a widget would hide it
            output.value = show_continuation(f"{error}" or repr(error), "")._repr_html_()
        finally:
            button.disabled = False

    method.observe(choose, "value")
    button.on_click(write)
    return Form([box, method, *always.values(), *sampling.values(), button, output])


# Forms in which a reader asks a question, about a paragraph or of their documents.


def answer_box(
    answer: Callable[[str, str], tuple[int, int, float]], paragraph: str = "", question: str = ""
) -> Any:
    """An ipywidgets form. `answer(paragraph, question)` gives a start, an end and a confidence."""
    import ipywidgets as widgets

    text = widgets.Textarea(paragraph, placeholder=gettext("Your paragraph"), rows=7, layout=WIDE)

    def view_of(question: str) -> View:
        if not (text.value.strip() and question.strip()):
            raise CourseError(gettext("Give a paragraph and a question."))
        return show_span(text.value, question, *answer(text.value, question))

    return _question_form([text], question, view_of)


def documents_box(answer: Callable[[str], SourcedAnswer | None], question: str = "") -> Any:
    """An ipywidgets form. `answer(question)` gives what `ask_documents` does, or None."""

    def view_of(question: str) -> View:
        if not question.strip():
            raise CourseError(gettext("Give a question."))
        return show_sourced(question, answer(question) or SourcedAnswer())

    return _question_form([], question, view_of)


def _question_form(above: list[Any], question: str, view_of: Callable[[str], View]) -> Any:
    import ipywidgets as widgets

    class Form(widgets.VBox):
        def _repr_mimebundle_(self, **options: Any) -> Any:
            """Where there is no kernel, a reader sees the present answer in place of the form."""
            return super()._repr_mimebundle_(**options) | {"text/html": output.value}

        def __repr__(self) -> str:
            return gettext("Run this cell to get the box.")

    asked = widgets.Text(question, placeholder=gettext("Your question"), layout=WIDE)
    button = widgets.Button(description=gettext("Answer"), button_style="primary")
    output = widgets.HTML()

    def show(is_first: bool = False) -> None:
        button.disabled = True
        output.value = gettext("<i>Reading.</i>")
        try:
            view = view_of(asked.value)
        except KeyboardInterrupt:
            if is_first:  # the cell is still running, and has to stop too
                raise
            view = show_continuation(gettext("Stopped."), "")
        except Exception as error:  # a widget would hide it, and `answer` is the reader's own code
            view = show_continuation(f"{error}" or repr(error), "")
        button.disabled = False
        output.value = view._repr_html_()

    button.on_click(lambda _: show())
    # The Enter key. `on_submit` is deprecated, and `observe` would also fire on leaving the field.
    asked.on_msg(lambda _, message, __: show() if message.get("event") == "submit" else None)
    show(is_first=True)
    return Form([*above, asked, button, output])
