"""Reads an ONNX file into a source graph, for the importer's core. Only this needs the onnx package."""
