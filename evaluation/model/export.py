"""`export`: a model that runs without this project, as .pt2 or ONNX."""

import argparse
import io
import json
import warnings
from pathlib import Path

from .. import UserError, datasets
from ..console import import_extra
from .flags import add_model, add_script


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("--out", type=Path, required=True, help="the .pt2 or .onnx file to write")
    add_script(add)


def run(args: argparse.Namespace) -> None:
    import torch
    from torch import nn

    from .classifier import Classifier

    if args.out.suffix not in (".pt2", ".onnx"):
        raise UserError(f"--out {args.out} must end in .pt2 or .onnx.")
    if args.out.suffix == ".onnx":
        import_extra("onnxscript", "onnx", "Export to .onnx")
    model = Classifier(args.model, args.script)
    example = torch.zeros(2, 3, model.size, model.size, dtype=torch.uint8)  # a batch of 1 would fix the batch size
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(nn.Sequential(model, nn.Softmax(1)).eval(), (example,), dynamic_shapes=shapes)
    about = {
        "classes": model.classes,
        "image_size": model.size,
        "resize": model.preprocessing["resize"],
        "crop": model.framing.crop,
        "input": "uint8 RGB [N, 3, image_size, image_size], cropped, then resized; mask and normalisation are inside",
        "output": "probabilities [N, classes]; any temperature is inside",
        "calibration": model.calibration or None,
    }
    archive = io.BytesIO()
    if args.out.suffix == ".pt2":
        torch.export.save(program, archive, extra_files={"cleanendo.json": json.dumps(about)})
    else:
        with warnings.catch_warnings(action="ignore"):  # torch's notes on its own insides
            converted = torch.onnx.export(
                program, input_names=["images"], output_names=["probabilities"], verbose=False
            )
        assert converted is not None
        converted.model.metadata_props["cleanendo.json"] = json.dumps(about)
        archive.write(converted.model_proto.SerializeToString())
    with datasets.replacing(args.out) as file:
        file.write(archive.getbuffer())
    print(f"Wrote {args.out}, which carries this as cleanendo.json:\n{json.dumps(about, indent=2)}")
