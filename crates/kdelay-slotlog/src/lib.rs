//! Frames of kdelay's state log and the local slot files.
