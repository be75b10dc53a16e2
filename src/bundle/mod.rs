//! Bundles: one file with recipes and all their sources, for a machine with no network.
//!
//! A bundle is a plain tar file of a manifest, the hashes of all else, and parts. It is a stored
//! format, described in `docs/internals/formats.md`.

mod archive;
mod builds;
mod manifest;
mod needs;
mod open;
mod pack;
mod secrets;

pub use archive::{BundlePart, is_bundle, is_replaceable, pack_folder, unpack_folder};
pub use builds::Offer;
pub use manifest::{Image, ImageFormat};
pub use needs::{Needs, needs};
pub use open::{Packed, PackedSource, open};
pub use pack::{Built, Fetched, Packer};
pub use secrets::{leaks_in_recipe, leaks_in_tree};
