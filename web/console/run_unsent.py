"""Gives back the form of a run that was not started, with all that was typed. It needs no database."""

from collections.abc import Mapping, Sequence

from falcon import Request, Response

from ..access import CONSOLE
from ..replies import Refusal
from .pages import read_form, render, send_refusal
from .run_form import FORM, FormProblem, new_ticket


def show(
    req: Request,
    resp: Response,
    form: Mapping[str, str],
    problems: Sequence[FormProblem],
    *,
    needs_key: bool = False,
) -> None:
    ticket = form.get("ticket") or new_ticket()
    render(
        req,
        resp,
        "run_unsent",
        options=FORM,
        form=form,
        ticket=ticket,
        problems=problems,
        needs_key=needs_key,
    )


def is_the_form(req: Request) -> bool:
    return (req.method, req.path) == ("POST", f"{CONSOLE}/runs") and "text/html" in req.accept


def give_back(req: Request, resp: Response, status: int) -> None:
    """Shows the form again, because its session has ended (401) or the database could not confirm it.

    With a field for the key it goes to sign-in, which has the browser send it here again.
    """
    try:
        form = read_form(req)
    except Refusal as refusal:
        send_refusal(req, resp, refusal)
        return
    resp.status = status
    if status != 401:
        show(req, resp, form, [FormProblem("The database is unavailable, so the run was not started.", "")])
        return
    text = (
        "That is not this crawler's API key."
        if "key" in form
        else "Your session had ended. Sign in to start it."
    )
    show(req, resp, form, [FormProblem(text, "key")], needs_key=True)
