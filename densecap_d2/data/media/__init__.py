"""Which pixels are in the images, videos and folders that a command is given?"""
