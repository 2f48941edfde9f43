"""How are the regions of many images kept, and searched?"""
