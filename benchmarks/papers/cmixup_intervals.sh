#!/usr/bin/env bash
# C-Mixup's alpha intervals, on HyperKvasir. The first row is the control, and is shared with the other tables.
source "$(dirname "$0")/rows.sh"
protocol="--split random --val-fraction 0"
default_seeds="0 1 2"

row c-mixup             cmixup_simsiam.py --scheduler step --steps 8
row c-mixup-0.4-to-0.2  cmixup_simsiam.py --alpha-start 0.4 --alpha-end 0.2
row c-mixup-0.4-to-1e-4 cmixup_simsiam.py --alpha-start 0.4 --alpha-end 1e-4
compare --paper c-mixup
