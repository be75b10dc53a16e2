//! `pipe bundle`

use std::path::PathBuf;

use super::flags::ValueFlags;
use crate::app::library::Library;
use crate::app::pack::{self, PackRequest};
use crate::error::{Exit, Result};
use crate::model::{Options, RuntimeKind};
use crate::render::progress::Progress;
use crate::store::redirects::Redirects;
use crate::template::shell;
use crate::{render, text};

/// Pack recipes and their sources into one file. `pipe run` runs it with no network
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe bundle nccl hbm -o gpu.bundle     where there is a network; it needs no GPU
  pipe run gpu.bundle                    where there is none
  pipe run gpu.bundle/hbm                one of its recipes
  pipe bundle nccl --builds --fact gpu.vendor=nvidia --fact gpu.arch=sm_90 -o nccl.bundle
  pipe bundle gemm-hipblaslt --images -o amd.bundle")]
pub struct Arguments {
    /// A recipe file, a built-in recipe's name, `all`, or a folder
    #[arg(value_name = "RECIPE", required = true)]
    recipes: Vec<PathBuf>,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Also pack the images of containers, as they are after their `setup`
    #[arg(long)]
    images: bool,
    /// Also make and pack the builds that are `portable`, for machines with no compiler
    #[arg(long)]
    builds: bool,
    /// With --builds, the most build jobs at once [default: the number of CPUs]
    #[arg(short, long, value_name = "N", requires = "builds", value_parser = clap::value_parser!(u16).range(1..=4096))]
    jobs: Option<u16>,
    #[command(flatten)]
    values: ValueFlags,
    /// Refuse a branch, tag or image that `pipe pin` has not pinned
    #[arg(long)]
    locked: bool,
    /// Use no network: branches and tags are as last seen
    #[arg(long)]
    pub offline: bool,
    /// The container runtime that has or pulls the images [default: the first that works]
    #[arg(long, value_enum)]
    runtime: Option<RuntimeKind>,
}

pub fn run(arguments: Arguments, mirrors: Redirects) -> Result<Exit> {
    let Arguments { recipes, out, images, builds, jobs, values, locked, offline, runtime } =
        arguments;
    let library = Library::sharing_machine(false, render::say);
    let options = Options { jobs, locked, offline, runtime, mirrors, ..Options::default() };
    let request = PackRequest {
        loaded: &library.all(&recipes)?,
        with_images: images,
        with_builds: builds,
        options: values.added_to(options),
        out: &out,
    };
    let written = Progress::during(|progress| pack::write(request, progress))?;

    render::say("");
    written.contents.iter().for_each(|line| render::say(format!("  {}", text::printable(line))));
    written.warnings.iter().for_each(|warning| render::say(render::warning(warning)));
    let size = text::rounded_bytes(out.metadata().map_or(0, |file| file.len()));
    let name = out.to_string_lossy();
    render::say(format!("wrote {name} ({size}); `pipe run {}` runs it", shell::quote(&name)));
    Ok(Exit::Ok)
}
