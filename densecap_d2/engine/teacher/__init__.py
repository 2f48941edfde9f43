"""How do photographs without phrases get captions to train on?"""
