# Compiles a model with a tiles.json as part of a build, and again whenever either changes.
cmake_minimum_required(VERSION 3.20)
project(tuned_model NONE)

find_program(TILETUNE tiletune REQUIRED)
set(MODEL "${CMAKE_CURRENT_SOURCE_DIR}/../small_net.mlir" CACHE FILEPATH "An MLIR or ONNX file")
set(TILES "${CMAKE_CURRENT_SOURCE_DIR}/tiles.json" CACHE FILEPATH "From `tiletune tune`")

add_custom_command(
  OUTPUT model.vmfb
  COMMAND "${TILETUNE}" compile "${MODEL}" --import-tiles "${TILES}" --strict -o model.vmfb
  DEPENDS "${MODEL}" "${TILES}"
  VERBATIM)
add_custom_target(model ALL DEPENDS model.vmfb)
