#pragma once

#include "trainer/data/image_listing.hpp"
#include "trainer/data/split_names.hpp"

namespace lockstep {

/// Whether a folder has training and test images in one of the layouts of docs/models.md.
bool holds_image_folders(const fs::path& folder, SplitNames accepted);

/// Which images train and which test. With data.test_fraction, the folder may also be one of classes alone.
ImageListing list_image_folders(const fs::path& folder, const Config& config);

/// Decodes the images, at data.image_size or else at the one size that they all have.
Dataset read_images(const ImageListing& listing, std::optional<std::int64_t> side,
                    const LoadOptions& options);

}  // namespace lockstep
