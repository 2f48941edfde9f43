"""How are files written safely, where are they kept, and which versions can be read?"""
