"""`describe`: a model's card."""

import argparse
import json
from dataclasses import asdict

from .card import card_text, make_card
from .flags import add_model


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_model(parser.add_argument)
    parser.add_argument("--json", action="store_true", help="print the card as JSON")


def run(args: argparse.Namespace) -> None:
    from .saved import read_model

    card = make_card(read_model(args.model))
    print(json.dumps(asdict(card), indent=2) if args.json else card_text(card))
