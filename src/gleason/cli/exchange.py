"""The commands for reviewing: in the viewer, and by way of other programs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from gleason.cli.display import print_table, say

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

    from gleason.viewer.server import resume_server

    server = resume_server(out, port, slides, with_token=token, blind=blind)
    say(f"Reviewing {out} at {server.address} (Ctrl-C stops)")
    if browser:  # some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=[server.single_use_address()], daemon=True).start()
    server.serve_forever()


@app.command()
def review(
    manifest: Annotated[Path, Argument(help="A table of images, each with a mask (GeoJSON, XML or image) or a score.")],
    out: Annotated[Path, Option("--out", "-o", help="The folder in which those images were graded.")],
    confirm: Annotated[bool, Option("--confirm", help="Confirm the reviews; otherwise they are drafts.")] = False,
    reviewer: Annotated[str, Option(help="Whose reviews they are. By default, the name you log in with.")] = "",
    all_rows: Annotated[
        bool, Option("--all", help="Also take the rows that change nothing and give no score.")
    ] = False,
) -> None:
    """Take corrected outlines, masks or scores as reviews."""
    from gleason.cohort.exchange_reviews import import_reviews

    imported = import_reviews(manifest, out, confirm=confirm, reviewer=reviewer, all_rows=all_rows)
    lines = []
    for row in imported.rows:
        saved = row.confirmed if confirm else row.draft
        lines.append((row.title, row.result.verdict, saved.verdict if saved else "unchanged"))
    print_table(("Image", "Model", "Review"), lines)
    for image in imported.passed_over:
        say(f"Passed over {image}: its row has neither a mask nor a score.")
    if imported.kept:
        say(f"Left as they are, since their outlines were not changed: {len(imported.kept)}.")
        if not all_rows:
            say("If you looked at those too, and agree with them, add --all.")
    if confirm:
        say(f"Confirmed reviews: {len(lines)}.")
    else:
        drafts = sum(row.draft is not None for row in imported.rows)
        say(f"Drafts: {drafts}. Confirm them in `gleason view`, or run this again with --confirm.")


@app.command()
def export(
    out: Annotated[Path, Argument(help="A folder of results.")],
    target: Annotated[Path, Option("--out", "-o", help="The manifest to write, or a folder for the other formats.")],
    format: Annotated[
        Literal["manifest", "qupath", "dicom", "anonymous"],
        Option(help="manifest: to evaluate and train. qupath: outlines. dicom: to archive. anonymous: to share."),
    ] = "manifest",
    slides: Annotated[Path | None, Option(help="A folder to look in for slides that have moved.")] = None,
    keep: Annotated[list[str] | None, Option(help="A column of your manifest to keep in an anonymous export.")] = None,
) -> None:
    """Write reviews as a manifest, or results for QuPath, for a DICOM archive or under random codes."""
    from gleason.cohort import exchange

    exported = exchange.export(out, target, format, slides, keep or ())
    for sentence in exported.left_out:
        say(f"Left out: {sentence}")
    if entries := exported.entries:
        say(f"Wrote {target}: {len(entries)} reviewed images, {sum(each.has_mask for each in entries)} with a mask.")
    else:
        say(f"Wrote {len(exported.written)} files to {target}.")
    if exported.key:
        say(f"The key to the codes is {exported.key}. Do not share it.")
    if absent := sum(not entry.image.exists() for entry in entries):
        say(f"Slides that are gone from the path listed: {absent}. If they moved, name their folder with --slides.")
    if exported.unreviewed:
        say(f"Results that nobody has confirmed: {exported.unreviewed}.")
