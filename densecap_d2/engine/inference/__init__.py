"""How is a trained model run, searched and exported?"""
