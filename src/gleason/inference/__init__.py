"""Running a network over tissue: how it is cut into blocks, and ONNX Runtime on a CPU or a GPU."""
