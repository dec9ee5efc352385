"""The command that opens the viewer."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

app = Typer()


@app.command()
def view(
    out: Annotated[Path, Argument(help="A folder that `gleason grade` wrote.")],
    port: Annotated[int, Option(min=0, max=65535, help="By default, the folder's last one, or any free one.")] = 0,
    slides: Annotated[Path | None, Option(help="A folder to look in for slides that have moved.")] = None,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    token: Annotated[bool, Option(help="Keep out other users of this computer, by a token in the address.")] = True,
    blind: Annotated[bool, Option("--blind", help="Hide the model and other readers until one has confirmed.")] = False,
) -> None:
    """Review results in a browser, on this computer alone."""
    import threading
    import webbrowser

    from gleason.cli.display import say
    from gleason.viewer.server import resume_server

    server = resume_server(out, port, slides, with_token=token, blind=blind)
    say(f"Reviewing {out} at {server.address} (Ctrl-C stops)")
    if browser:  # some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=[server.single_use_address()], daemon=True).start()
    server.serve_forever()
