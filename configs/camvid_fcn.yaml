# The same U-Net as camvid_unet.yaml, whatever the name says. Its runs go to runs/camvid_fcn.
base: camvid_unet.yaml
