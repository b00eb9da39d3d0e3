#!/usr/bin/env bash
# C-Mixup's schedulers, on HyperKvasir. The first row is the control, and is shared with the other tables.
source "$(dirname "$0")/rows.sh"
protocol="--split random --val-fraction 0"
default_seeds="0 1 2"

row c-mixup          cmixup_simsiam.py --scheduler step --steps 8
row c-mixup-2-steps  cmixup_simsiam.py --scheduler step --steps 2
row c-mixup-4-steps  cmixup_simsiam.py --scheduler step --steps 4
row c-mixup-12-steps cmixup_simsiam.py --scheduler step --steps 12
row c-mixup-16-steps cmixup_simsiam.py --scheduler step --steps 16
row c-mixup-linear   cmixup_simsiam.py --scheduler linear
row c-mixup-cosine   cmixup_simsiam.py --scheduler cosine
compare --paper c-mixup --by steps
