"""nbnn's own files: models, configs, saved runs and generated code."""
