lockstep_folder(models IN . USES core libtorch ZLIB::ZLIB)
