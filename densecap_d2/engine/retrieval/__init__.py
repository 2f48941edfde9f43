"""How are the regions of many images kept, and searched?

Importing PyTorch takes longer than a search does. So only `region_encoder` and `phrase_search`
import it, and they are imported when the model has to run.
"""
