// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs out of each thing that an adapter has a limited number of.

use anyhow::{bail, ensure, Context, Result};
use nix::errno::Errno;
use nix::sys::resource::{setrlimit, Resource};

use crate::rig::{self, Link};
use crate::usage::Usage;
use crate::verbs::{self, sys, Buffer, Cq, Device, Mr, Pages, Pd, Qp, Srq};

/// More than an adapter with few objects has of anything.
const MOST: usize = 20_000;
const LARGE: usize = 4 << 20;

/// Creates objects until that is refused, and then again after freeing one.
fn run_out<T>(name: &str, create: impl Fn() -> verbs::Result<T>) -> Result<()> {
    replace_last(name, create, |_| ()).map(drop)
}

/// A late packet for the freed one must not reach the object that takes its place in the table.
fn run_out_and_rename<T>(
    name: &str,
    create: impl Fn() -> verbs::Result<T>,
    number: impl Fn(&T) -> u32,
) -> Result<()> {
    let [freed, new] = replace_last(name, create, number)?;
    ensure!(freed != new, "of the {name}, {new:#x} comes back at once");
    Ok(())
}

/// Returns what `look` sees of the object that was freed, and of the one made after that.
fn replace_last<T, U>(
    name: &str,
    create: impl Fn() -> verbs::Result<T>,
    look: impl Fn(&T) -> U,
) -> Result<[U; 2]> {
    let mut held = Vec::new();
    let errno = loop {
        match create() {
            Ok(_) if held.len() == MOST => bail!("the {name} never run out"),
            Ok(object) => held.push(object),
            Err(errno) => break errno,
        }
    };
    ensure!(
        errno == Errno::ENOMEM,
        "running out of {name} gives {errno}"
    );
    println!("{name} {}", held.len());
    let freed = held.pop().map(|object| look(&object));
    let freed = freed.with_context(|| format!("there were no {name} at all"))?;
    let new = create().with_context(|| format!("freeing one of the {name} does not help"))?;
    Ok([freed, look(&new)])
}

fn of_the_adapter() -> Result<()> {
    let pd = rig::open()?;
    let (device, spec) = (&pd.device, rig::spec(&pd, 1, 1)?);
    run_out_and_rename("qps", || Qp::reliable(&spec), Qp::number)?;
    run_out("cqs", || Cq::bare(device, 1))?;
    run_out("srqs", || Srq::new(&pd, 1))?;
    run_out("pds", || Pd::new(device))?;
    let buffer = Buffer::new(LARGE, Pages::Small)?;
    let region = |length| Mr::over(&pd, &buffer, 0..length, None, sys::IBV_ACCESS_LOCAL_WRITE);
    run_out_and_rename("keys", || region(1), |mr| mr.remote(0..1).lkey)?;
    run_out("page_lists", || region(LARGE))?;
    run_out("uars", Device::open)?;
    Link::new(&pd)?.exchange(1)
}

fn of_locked_memory() -> Result<()> {
    let limit = 3 * LARGE as u64;
    setrlimit(Resource::RLIMIT_MEMLOCK, limit, limit)?;
    let pd = rig::open()?;
    run_out("lockable_regions", || Mr::new(&pd, LARGE))?;
    run_out("lockable_cqs", || Cq::bare(&pd.device, 30_000))?;
    Link::new(&pd)?.exchange(1)
}

pub fn run() -> Result<()> {
    let files = 4 * MOST as u64;
    setrlimit(Resource::RLIMIT_NOFILE, files, files)?;
    let before = Usage::now()?;
    of_the_adapter()?;
    rig::unprivileged(of_locked_memory)?;
    Usage::now()?.expect(&before)
}
