"""`export`: a model to give away. A .pt file is a MODEL, and .pt2 and ONNX run without this project."""

from __future__ import annotations

import argparse
import io
import json
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from .. import UserError, datasets
from ..console import import_extra, owning_out
from .card import card_text, make_card
from .flags import add_model, add_script

if TYPE_CHECKING:
    from torch import Tensor
    from torch.export import ExportedProgram

    from .classifier import Classifier


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("--out", type=Path, required=True, help="the .pt, .pt2 or .onnx file to write")
    datasets.add_overwrite(add)
    add("--note", metavar="TEXT", help="your own words, for the model's card")
    add_script(add)


def trace(model: Classifier) -> ExportedProgram:
    """From uint8 images to probabilities, at any batch size."""
    import torch
    from torch import nn

    class Exported(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input: Tensor) -> Tensor:  # callers may give it by this name
            return self.model.traceable(input).softmax(1)

    example = torch.zeros(2, 3, model.size, model.size, dtype=torch.uint8)  # a batch of 1 would fix the batch size
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(Exported().eval(), (example,), dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # its paths would give away a user name
    return program


def as_pt2(program: ExportedProgram, about: str) -> bytes:
    import torch

    archive = io.BytesIO()
    torch.export.save(program, archive, extra_files={"cleanendo.json": about})
    return archive.getvalue()


def as_onnx(program: ExportedProgram, about: str) -> bytes:
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch's notes on its own insides
        converted = torch.onnx.export(program, input_names=["images"], output_names=["probabilities"], verbose=False)
    assert converted is not None
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # converting has traced the paths anew
    converted.model.metadata_props["cleanendo.json"] = about
    return converted.model_proto.SerializeToString()


def sidecar(model: Classifier) -> str:
    """cleanendo.json."""
    card = make_card(model.saved)
    about = {
        "classes": model.classes,
        "image_size": model.size,
        "resize": model.folds[0].preprocessing.resize,
        "crop": model.framing.crop,
        "input": "uint8 RGB [N, 3, image_size, image_size], cropped, then resized; all else is inside",
        "output": f"probabilities [N, classes]; any temperature is inside. {card.how_to_apply}",
        "calibration": asdict(model.calibration) if model.calibration else None,
        "card": asdict(card),
    }
    return json.dumps(about)


def export(path: Path, out: Path, own_note: str | None, script: Path | None) -> None:
    from .history import read_history
    from .loading import load_model
    from .saved import union
    from .sharing import write_model

    model = load_model(path, script)
    history = read_history(model.saved)
    model.saved.history = history if own_note is None else replace(history, note=own_note)
    if out.suffix == ".pt":
        write_model(out, replace(model.saved, seen_groups=union([]), runs=[]), script)  # so with no private file
    else:
        content = (as_pt2 if out.suffix == ".pt2" else as_onnx)(trace(model), sidecar(model))
        with datasets.replacing(out) as file:
            file.write(content)
    print(f"Wrote {out}, which carries this card:\n{card_text(make_card(model.saved))}")


def run(args: argparse.Namespace) -> None:
    if args.out.suffix not in (".pt", ".pt2", ".onnx"):
        raise UserError(f"--out {args.out} must end in .pt, .pt2 or .onnx.")
    if args.out.suffix == ".onnx":
        import_extra("onnxscript", "onnx", "Export to .onnx")
    with owning_out(args):
        export(args.model, args.out, args.note, args.script)
