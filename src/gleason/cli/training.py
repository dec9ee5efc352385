"""The commands that make a model, or the manifests and features that one learns from."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

from gleason.cli import options
from gleason.cli.display import Bar, print_table, say

if TYPE_CHECKING:
    from gleason.models import Bundle

app = Typer()

_REPORTS = {"validation": "Flattered: these set the thresholds", "cross_validation": "Cross-validated", "test": "Test"}

NewBundle = Annotated[Path, Option("--out", "-o", metavar="BUNDLE", help="The bundle to write.")]
EncoderName = Annotated[
    str | None,
    Option("--encoder", metavar="NAME", help="A timm or transformers model, by hub name or folder; or a bundle."),
]
EncoderOptions = Annotated[
    list[str] | None,
    Option("--encoder-option", metavar="KEY=VALUE", help="The encoder's scale, colours or pooling, or an argument."),
]
TrustRemoteCode = Annotated[
    bool, Option("--trust-remote-code", help="Let the encoder run the Python code that comes with it.")
]
Features = Annotated[
    Path | None, Option(metavar="FOLDER", help="Feature files from `gleason embed`, TRIDENT, CLAM or STAMP.")
]


@app.command()
def train(
    manifests: options.Manifests,
    out: NewBundle,
    recipe: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="A named recipe or a file; by default compact or, for scores alone, scores."),
    ] = None,
    start_from: Annotated[
        str | None, Option("--from", metavar="BUNDLE", help="Adapt this bundle; `default` is the built-in one.")
    ] = None,
    changes: options.Changes = None,
    encoder: EncoderName = None,
    encoder_options: EncoderOptions = None,
    trust_remote_code: TrustRemoteCode = False,
    features: Features = None,
) -> None:
    """Train a model on scores, labels or masks, and write it as a bundle. A rerun resumes."""
    from gleason.models import load_bundle, run_folder
    from gleason.training.encoders.opening import EncoderChoice
    from gleason.training.run import train

    choice = None
    if encoder or encoder_options:
        choice = EncoderChoice(encoder or "default", _parse_options(encoder_options), trust_remote_code)
    with Bar() as bar:
        bundle = train(
            manifests,
            out,
            recipe,
            bar.show,
            changes=options.parse_changes(changes),
            start_from=start_from,
            encoder=choice,
            features=features,
        )
    print_table(("", ""), bundle.facts().items())
    metrics: dict[str, Any] = bundle.card.metrics
    if start_from:
        _print_changes(load_bundle(start_from), bundle)
    for name, title in _REPORTS.items():
        if name in metrics:
            _print_figures(title, metrics[name], metrics.get(f"{name}_before", {}))
            for warning in metrics[f"{name}_warnings"]:
                say(warning)
    say(f"\nWrote {out}. Its curves, reports, checkpoint and lists of images are in {run_folder(out)}.")
    if bundle.card.encoder:
        say("There, each report has the figures by site, and disputed.csv starts with the scores it disputes most.")


@app.command()
def embed(
    inputs: Annotated[list[Path], Argument(help="Slides, images, folders of them, or manifests.")],
    out: options.Out,
    encoder: EncoderName = None,
    encoder_options: EncoderOptions = None,
    trust_remote_code: TrustRemoteCode = False,
    mpp: options.Mpp = None,
    device: options.Device = "cpu",
    cores: options.Cores = None,
    timeout: options.Timeout = None,
    cluster: options.Cluster = None,
) -> None:
    """Write a file of tile features for each slide. A rerun skips those that are done."""
    from gleason.features.files import features_folder
    from gleason.models import encoder_of, load_bundle
    from gleason.running.embedding import embed_slides
    from gleason.running.inputs import find_inputs, with_scale
    from gleason.running.runner import Runner
    from gleason.slides import check_mpp
    from gleason.slides.formats import stem_of

    check_mpp(mpp)
    slides = [replace(each, entry=with_scale(each.entry, mpp)) for each in find_inputs(inputs, out)]
    if encoder or encoder_options:
        from gleason.training.encoders.opening import EncoderChoice

        opened = EncoderChoice(encoder or "default", _parse_options(encoder_options), trust_remote_code).open(device)
    else:  # the built-in encoder needs none of the training packages
        opened = encoder_of(load_bundle(), device)
    with Bar() as bar:
        outcomes = embed_slides(
            slides, out, opened, Runner(cores, timeout, cluster), lambda done, total: bar.show("Embedding", done, total)
        )
    for slide, outcome in zip(slides, outcomes, strict=True):
        if outcome.failure:
            say(f"{slide.entry.image}: {outcome.failure}")
        elif outcome.path and outcome.path.stem != stem_of(slide.entry.image):
            say(f"{slide.entry.image} shares its name with another slide, so its features are {outcome.path.name}.")
    new, failed = sum(each.is_new for each in outcomes), sum(not each.path for each in outcomes)
    say(
        f"Embedded {new} of {len(slides)} slides; {len(slides) - new - failed} were done already, and {failed} failed. "
        f"Their features are in {features_folder(out, opened.card)}."
    )
    if failed:
        raise Exit(1)


@app.command()
def fetch(
    bundle: Annotated[str, Argument(metavar="BUNDLE", help="A model that refers to a pretrained encoder.")],
    encoder: Annotated[
        str | None, Option(metavar="FOLDER", help="Take the encoder from here, not from the hub.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    device: options.Device = "cpu",
) -> None:
    """Download and prepare a model's encoder, so that it then grades without a network connection."""
    from gleason.models import load_bundle
    from gleason.training.encoders.opening import fetch_encoder

    model = load_bundle(bundle)
    path = fetch_encoder(model, encoder, device, trust_remote_code=trust_remote_code)
    if path and (card := model.card.encoder):
        say(f"{card.name} is ready in {path.parent}. Its terms: {card.terms}.")
    else:
        say(f"{bundle} refers to no pretrained encoder, so there is nothing to fetch.")


@app.command()
def refit(manifests: options.Manifests, out: NewBundle, model: options.Model = None, features: Features = None) -> None:
    """Fit a model's thresholds and probabilities to your own scored slides, without training."""
    from gleason.models import load_bundle
    from gleason.training.refit import refit

    with Bar() as bar:
        bundle = refit(manifests, out, model, features, bar.show)
    print_table(("", ""), bundle.facts().items())
    _print_changes(load_bundle(model), bundle)
    say(f"\nWrote {out}. Measure it with `gleason evaluate` on patients other than these.")


@app.command()
def improve(
    folder: Annotated[Path, Argument(metavar="OUT", help="A folder of results, with confirmed reviews.")],
    out: NewBundle,
    manifests: Annotated[list[Path] | None, Argument(help="Tables of report scores, to learn from too.")] = None,
    start_from: Annotated[
        str | None, Option("--from", "--model", metavar="BUNDLE", help="By default, the model that graded OUT.")
    ] = None,
) -> None:
    """Learn a better model from your reviews, and test it on patients who are set aside. A rerun resumes."""
    from gleason.models import run_folder
    from gleason.training.improving.run import improve

    with Bar() as bar:
        outcome = improve(folder, out, manifests or (), start_from, bar.show)
    print_table(("Cross-validated", "Agreement"), outcome.selection.rows)
    say(f"\n{f'Wrote {out}' if outcome.is_kept else 'No model was written'}. See {run_folder(out) / 'report.html'}.")
    say("\n".join(outcome.sentences))
    if not outcome.is_kept:
        raise Exit(1)


@app.command()
def convert(
    source: Annotated[Path, Argument(help="A WSInfer folder, or an ONNX, TorchScript or weights file.")],
    out: NewBundle,
    description: Annotated[
        Path | None, Option(metavar="FILE", help="What the model takes and gives; by default config.json beside it.")
    ] = None,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="NAME=MEANING", help="What one of its classes means.")
    ] = None,
) -> None:
    """Turn someone else's patch classifier into a bundle. Converting TorchScript runs its code; grading never does."""
    from gleason.training.converting.convert import convert

    bundle = convert(source, out, description, options.parse_pairs("--class", classes))
    print_table(("", ""), bundle.facts().items())
    say(f"\nWrote {out}. Its thresholds are plain defaults: fit them to scored slides with `gleason refit`.")


@app.command("import")
def import_(
    kind: Annotated[Literal["panda", "sicapv2", "zurich", "gleason2019", "folders"], Argument()],
    folder: Annotated[Path, Argument(help="The data set as downloaded and unpacked.")],
    manifest: Annotated[Path, Option("--out", "-o", help="The manifest to write.")],
    mpp: Annotated[float | None, Option(help="µm per pixel, in place of the data set's usual scale.")] = None,
    class_map: Annotated[str, Option(help="Other meanings for mask values, as in '0=ignore | 6=ignore'.")] = "",
) -> None:
    """Turn a public data set, or a folder per class, into a manifest."""
    from gleason.datasets.public import import_dataset

    imported = import_dataset(kind, folder, manifest, mpp=mpp, class_map=class_map)
    say(f"Wrote {manifest}: {len(imported.entries)} images.")
    for what, names in imported.missing.items():
        say(f"{len(names)} {what}: {', '.join(names[:3])}{', ...' if len(names) > 3 else ''}")


def _parse_options(given: list[str] | None) -> dict[str, object]:
    """Each value is JSON or, failing that, text."""
    parsed: dict[str, object] = dict(options.parse_pairs("--encoder-option", given))
    for key, text in parsed.items():
        with suppress(ValueError):
            parsed[key] = json.loads({"True": "true", "False": "false"}.get(str(text), str(text)))
    return parsed


def _print_changes(start: "Bundle", bundle: "Bundle") -> None:
    before, now = (
        vars(card.thresholds) | vars(card.certainty) | {"novelty_limit": card.novelty_limit}
        for card in (start.card, bundle.card)
    )
    rows = [(name, before[name], now[name]) for name in now if before[name] != now[name]]
    say("")
    print_table(("Changed", "Before", "Now"), rows or [("No threshold", "", "")])


def _print_figures(title: str, now: dict[str, Any], before: dict[str, Any]) -> None:
    """Both are sections by name, as a card holds them."""
    from gleason.evaluation.sections import Section
    from gleason.evaluation.tables import SECTION_TITLES, side_by_side

    for name in now:
        columns = {head: Section(**each[name]) for head, each in (("Before", before), (title, now)) if name in each}
        _counts, *rows = side_by_side(columns.values(), "")
        say("")
        print_table((f"{SECTION_TITLES[name]} ({columns[title].count:,} held out)", *columns), rows)
