#!/usr/bin/env bash
# The ViT paper's Table 1. Run it once on Kvasir-Capsule and once on RLE. The first row is the control.
source "$(dirname "$0")/rows.sh"
protocol="--fold 0"
default_seeds="0"

row resnet32      baselines.py --preset paper-vit --arch resnet32
row resnet56      baselines.py --preset paper-vit --arch resnet56
row vgg19         baselines.py --preset paper-vit --arch vgg19
row wrn16-2       baselines.py --preset paper-vit --arch wrn16_2
row wrn40-2       baselines.py --preset paper-vit --arch wrn40_2
row mobilenet-v2  baselines.py --preset paper-vit --arch mobilenet_v2
row shufflenet-v1 baselines.py --preset paper-vit --arch shufflenet_v1
row shufflenet-v2 baselines.py --preset paper-vit --arch shufflenet_v2_x1_0
row swin          baselines.py --preset paper-vit --arch swin_t
row cait          baselines.py --preset paper-vit --arch cait
row pooling-vit   vit_pool_capsule.py --preset paper
compare --paper pooling-vit
