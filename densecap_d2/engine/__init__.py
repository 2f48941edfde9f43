"""How is a model run? The modules here serve both training and inference."""
