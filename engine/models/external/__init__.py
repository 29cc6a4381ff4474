"""Models that DeepVCT did not train: functions, torch modules, ONNX files, and answers made elsewhere."""
