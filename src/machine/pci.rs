//! Devices on the PCI bus, as the kernel lists them whether or not their driver works.

use std::path::{Path, PathBuf};

use super::{entries, file_name, read_trimmed, sysfs};
use crate::model::Pcie;

/// Gigatransfers a second, from PCIe's first generation on.
const SPEEDS: [f64; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];

pub struct Card {
    pub bus_id: String,
    pub folder: PathBuf,
}

impl Card {
    pub fn at(bus_id: &str) -> Card {
        Card { bus_id: bus_id.to_owned(), folder: sysfs("bus/pci/devices").join(bus_id) }
    }

    /// The card that a path in the kernel's files leads to, if it is one.
    pub fn behind(path: &Path) -> Option<Card> {
        let folder = path.canonicalize().ok()?;
        let bus_id = file_name(&folder);
        (bus_id.matches(':').count() == 2).then_some(Card { bus_id, folder })
    }

    pub fn attribute(&self, name: &str) -> Option<String> {
        read_trimmed(self.folder.join(name))
    }

    pub fn numa_node(&self) -> Option<u32> {
        self.attribute("numa_node")?.parse().ok()
    }

    pub fn driver(&self) -> Option<String> {
        Some(file_name(&std::fs::read_link(self.folder.join("driver")).ok()?))
    }

    /// The other end of its link.
    pub fn upstream_port(&self) -> Option<Card> {
        Card::behind(&self.folder.join(".."))
    }

    pub fn is_amd_graphics(&self) -> bool {
        self.attribute("vendor").as_deref() == Some("0x1002")
    }

    fn has_class(&self, start: &str) -> bool {
        self.attribute("class").is_some_and(|class| class.starts_with(start))
    }

    /// It is not set aside for a virtual machine, and is no virtual function of another card.
    fn is_for_this_host(&self) -> bool {
        !matches!(self.driver().as_deref(), Some("vfio-pci" | "pci-stub" | "gim"))
            && !self.folder.join("physfn").exists()
    }

    /// The width and generation that its link has now.
    pub fn link(&self) -> Pcie {
        Pcie {
            width: self.width("current_link_width"),
            generation: self.generation("current_link_speed"),
            ..Pcie::default()
        }
    }

    /// Also what the link can do, and its errors, which may be counted at either end.
    pub fn link_with_errors(&self) -> Pcie {
        let port = self.upstream_port();
        let ends = || std::iter::once(self).chain(&port);
        let errors = |file| ends().filter_map(|end| end.errors(file)).reduce(u64::saturating_add);
        Pcie {
            max_width: ends().map_while(|end| end.width("max_link_width")).min(),
            max_generation: ends().map_while(|end| end.generation("max_link_speed")).min(),
            correctable_errors: errors("aer_dev_correctable"),
            nonfatal_errors: errors("aer_dev_nonfatal"),
            fatal_errors: errors("aer_dev_fatal"),
            ..self.link()
        }
    }

    /// A virtual function gives 0, 63 or 255.
    fn width(&self, file: &str) -> Option<u32> {
        self.attribute(file)?.parse().ok().filter(|lanes| (1..=32).contains(lanes))
    }

    fn generation(&self, file: &str) -> Option<u32> {
        let speed: f64 = self.attribute(file)?.split(' ').next()?.parse().ok()?;
        Some(SPEEDS.iter().position(|known| *known == speed)? as u32 + 1)
    }

    /// The file's last line is like `TOTAL_ERR_COR 2`.
    fn errors(&self, file: &str) -> Option<u64> {
        self.attribute(file)?.split_once("TOTAL_ERR_")?.1.split_whitespace().nth(1)?.parse().ok()
    }
}

fn cards() -> impl Iterator<Item = Card> {
    entries(&sysfs("bus/pci/devices")).into_iter().map(|folder| Card::at(&file_name(&folder)))
}

pub fn nvidia_gpus() -> Vec<Card> {
    let of_nvidia = cards().filter(|card| card.attribute("vendor").as_deref() == Some("0x10de"));
    of_nvidia.filter(|card| card.has_class("0x03") && card.is_for_this_host()).collect()
}

/// AMD's accelerators that no driver has taken.
pub fn amd_gpus_without_driver() -> Vec<Card> {
    let accelerators = cards().filter(|card| card.is_amd_graphics() && card.has_class("0x12"));
    accelerators.filter(|card| card.driver().is_none() && card.is_for_this_host()).collect()
}

/// A bus ID as the kernel writes it. NVIDIA's tools write the domain with eight digits, in capitals.
pub fn bus_id(text: &str) -> String {
    let text = text.to_lowercase();
    match text.strip_prefix("0000") {
        Some(rest) if rest.len() == 12 => rest.to_owned(),
        _ => text,
    }
}
