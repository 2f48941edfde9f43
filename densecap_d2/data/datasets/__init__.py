"""Which data sets are there, and what of each can be trained on?"""
