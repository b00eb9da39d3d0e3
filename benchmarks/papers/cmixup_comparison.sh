#!/usr/bin/env bash
# C-Mixup's Table 1, on HyperKvasir. The first row is the control.
source "$(dirname "$0")/rows.sh"
protocol="--split random --val-fraction 0"
default_seeds="0 1 2"

row resnet50            baselines.py --arch resnet50
row alexnet             baselines.py --arch alexnet
row resnet18            baselines.py --arch resnet18
row mobilenet-v2        baselines.py --arch mobilenet_v2
row vgg19               baselines.py --arch vgg19
row densenet121         baselines.py --arch densenet121
row efficientnet-v2     baselines.py --arch efficientnet_v2_s
row maxvit              baselines.py --arch maxvit_t --image-size 224
row balanced-mixup      baselines.py --method balanced-mixup
row moco-v2             baselines.py --method moco
row simsiam             cmixup_simsiam.py --no-mixup
row simsiam-fixed-mixup cmixup_simsiam.py --scheduler constant
row c-mixup             cmixup_simsiam.py --scheduler step --steps 8
row c-mixup-batch-256   cmixup_simsiam.py --scheduler step --steps 8 --batch-size 256
compare --paper c-mixup
