//! Devices on the PCI bus, as the kernel lists them whether or not their driver works.

use std::path::PathBuf;

use super::{entries, read_trimmed, sysfs};

pub struct Card {
    pub bus_id: String,
    folder: PathBuf,
}

impl Card {
    pub fn at(bus_id: &str) -> Card {
        Card { bus_id: bus_id.to_owned(), folder: sysfs("bus/pci/devices").join(bus_id) }
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.clone()
    }

    pub fn attribute(&self, name: &str) -> Option<String> {
        read_trimmed(self.folder.join(name))
    }

    pub fn numa_node(&self) -> Option<u32> {
        self.attribute("numa_node")?.parse().ok()
    }

    pub fn driver(&self) -> Option<String> {
        let link = std::fs::read_link(self.folder.join("driver")).ok()?;
        Some(link.file_name()?.to_string_lossy().into_owned())
    }
}

/// NVIDIA's GPUs, less those that are set aside for virtual machines and the virtual functions of
/// the others.
pub fn nvidia_gpus() -> Vec<Card> {
    let mut cards = Vec::new();
    for folder in entries(&sysfs("bus/pci/devices")) {
        let card = Card::at(&folder.file_name().unwrap_or_default().to_string_lossy());
        let is_gpu = card.attribute("vendor").as_deref() == Some("0x10de")
            && card.attribute("class").is_some_and(|class| class.starts_with("0x03"));
        if is_gpu
            && !matches!(card.driver().as_deref(), Some("vfio-pci" | "pci-stub"))
            && !folder.join("physfn").exists()
        {
            cards.push(card);
        }
    }
    cards
}

/// A bus ID as the kernel writes it. NVIDIA's tools write the domain with eight digits, in capitals.
pub fn bus_id(text: &str) -> String {
    let text = text.to_lowercase();
    match text.strip_prefix("0000") {
        Some(rest) if rest.len() == 12 => rest.to_owned(),
        _ => text,
    }
}
