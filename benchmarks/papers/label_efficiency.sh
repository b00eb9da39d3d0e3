#!/usr/bin/env bash
# Does pretraining stand in for labels? Each method's encoder is fine-tuned on each share of them. The first row is the
# control. The split is the data's own default: by patient or video, where those are known.
source "$(dirname "$0")/rows.sh"
protocol=""
default_seeds="0 1 2"

row no-pretraining      cmixup_simsiam.py --pretrain-epochs 0
row simsiam             cmixup_simsiam.py --no-mixup
row simsiam-fixed-mixup cmixup_simsiam.py --scheduler constant
row c-mixup             cmixup_simsiam.py --scheduler step --steps 8
compare --fractions 0.1 0.25 1 --by label_fraction
