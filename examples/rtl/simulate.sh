#!/bin/sh
# simulate.sh COUNT [+bug=NAME]: runs layer 2 of shapes.tflite on the vector set in the current folder.
set -eu
rtl=$(dirname "$0")
count=$1
shift
iverilog -g2012 -o testbench.vvp -Ptestbench.STIMULI="$count" \
    -Ptestbench.INPUT_ZERO_POINT=-128 -Ptestbench.OUTPUT_ZERO_POINT=-35 \
    "$rtl/testbench.v" "$rtl/conv_unit.v" "$rtl/requantizer.v"
vvp -n testbench.vvp "$@"
