// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One uverbs context with no library, and the judgement of what it is told.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::{fmt, fs::File, thread};

use anyhow::{ensure, Result};
use fastrand::Rng;
use nix::errno::Errno;

use super::commands::{destroy, Call, GET_CONTEXT};
use super::values::Values;
use crate::verbs::raw::{self, Arena};

const UNTOUCHED: u32 = 0xc5c5_c5c5;
/// Words after a response, which the kernel is not told of.
const GUARD: usize = 4;
const RACES: u32 = 10;

/// `EIO` is not here: it would mean that firmware had to refuse what the driver let through.
const ORDINARY: [Errno; 9] = [
    Errno::EINVAL,
    Errno::ENOMEM,
    Errno::EFAULT,
    Errno::EBUSY,
    Errno::ENOENT,
    Errno::ENOSPC,
    Errno::EOPNOTSUPP,
    Errno::EPERM,
    Errno::EOVERFLOW,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pd,
    Mr,
    Cq,
    Qp,
    Srq,
}

/// How often each command failed, and succeeded.
#[derive(Default)]
pub struct Tally(BTreeMap<&'static str, [u32; 2]>);

impl Tally {
    fn add(&mut self, name: &'static str, succeeded: bool) {
        self.0.entry(name).or_default()[usize::from(succeeded)] += 1;
    }

    /// Calls that all fail the first check would prove nothing.
    pub fn expect_variety(&self) -> Result<()> {
        for name in [
            "reg_mr",
            "create_cq",
            "resize_cq",
            "create_qp",
            "modify_qp",
            "create_srq",
            "mmap",
        ] {
            let both = self.0.get(name).is_some_and(|counts| !counts.contains(&0));
            ensure!(both, "{name} did not both fail and succeed");
        }
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, [failed, succeeded]) in &self.0 {
            writeln!(f, "{name}.failed {failed}\n{name}.succeeded {succeeded}")?;
        }
        writeln!(f, "calls {}", self.0.values().flatten().sum::<u32>())
    }
}

struct Object {
    kind: Kind,
    handle: u32,
    /// A PD's number, or a region's key.
    name: u32,
    /// The address and the value of the tag in an Arbel CQ's consumer record.
    tag: Option<(u64, u32)>,
}

/// What libmthca would write beside the counter of a CQ that `call` has made.
fn consumer_tag(call: &Call, response: &[u32]) -> Option<(u64, u32)> {
    const CQ_CONSUMER: u32 = 1 << 5;
    let &[_, _, _, _, low, high, _, index, ..] = &call.driver_data[..] else {
        return None;
    };
    let page = u64::from(low) | (u64::from(high) << 32);
    let address = page.wrapping_add(u64::from(index % 512 * 8 + 4));
    Some((address, (response[call.response] << 8) | CQ_CONSUMER))
}

pub struct Caller {
    file: File,
    pub mthca: bool,
    objects: Vec<Object>,
    /// Of another context.
    foreign_key: u32,
    pub values: Values,
}

/// Makes the call, and returns its response after checking it.
fn perform(file: &File, call: &Call) -> Result<Result<Vec<u32>, Errno>> {
    let (room, defined) = call.driver_response;
    let words = call.response + room;
    let mut response = vec![UNTOUCHED; words + GUARD];
    let fields = [call.fields.as_slice(), &call.driver_data].concat();
    let result = raw::write(file.as_fd(), call.opcode, &mut response[..words], &fields);

    let name = call.name;
    let (own, guard) = response.split_at(words);
    ensure!(guard == [UNTOUCHED; GUARD], "{name} overran its response");
    let mut reserved = own.iter().skip(call.response + defined);
    let blank = reserved.all(|&word| word == 0 || word == UNTOUCHED);
    ensure!(blank, "{name} gave away {own:x?}");
    match result {
        Ok(()) => ensure!(!call.must_fail, "{name} succeeded with {fields:x?}"),
        Err(errno) => ensure!(
            ORDINARY.contains(&errno),
            "{name} gave {errno} for {fields:x?}"
        ),
    }
    Ok(result.map(|()| response))
}

impl Caller {
    pub fn new(seed: u64, foreign_key: u32) -> Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open("/dev/infiniband/uverbs0")?;
        let mut response = [0; 8];
        raw::write(file.as_fd(), GET_CONTEXT, &mut response, &[])?;
        nix::unistd::close(response[0] as i32)?;
        Ok(Self {
            file,
            mthca: raw::has_mthca_abi(),
            objects: Vec::new(),
            foreign_key,
            values: Values {
                random: Rng::with_seed(seed),
                arena: Arena::new()?,
            },
        })
    }

    /// Of those of its kind. The oldest PD is favoured, so that objects often fit together.
    fn pick(&mut self, kind: Kind) -> Option<&Object> {
        let all: Vec<_> = self
            .objects
            .iter()
            .filter(|object| object.kind == kind)
            .collect();
        match kind == Kind::Pd && !self.values.rarely() {
            true => all.first().copied(),
            false => self.values.random.choice(all),
        }
    }

    pub fn handle(&mut self, kind: Kind) -> u32 {
        let good = self.pick(kind).map_or(u32::MAX, |object| object.handle);
        self.values.or_edge(good)
    }

    /// Arbel's firmware checks the tag when it resizes `cq`. CQs may have come to share a record.
    pub fn tag_record(&mut self, cq: u32) {
        let named = |object: &&Object| (object.kind, object.handle) == (Kind::Cq, cq);
        // The newest, as the handle of one that a race has destroyed is used again.
        if let Some((address, tag)) = self.objects.iter().rfind(named).and_then(|cq| cq.tag) {
            self.values.arena.store(address, tag.to_be_bytes());
        }
    }

    pub fn pd_number(&mut self) -> u32 {
        let good = self.pick(Kind::Pd).map_or(0, |pd| pd.name);
        self.values.or_edge(good)
    }

    /// Also tells whether it is another context's.
    pub fn key(&mut self) -> (u32, bool) {
        match (self.values.rarely(), self.pick(Kind::Mr)) {
            (false, Some(region)) => (region.name, false),
            _ => (self.foreign_key, true),
        }
    }

    /// Makes the driver's part of the request and of the response short, long or random.
    fn distort(&mut self, call: &mut Call) {
        if self.values.rarely() {
            let length = self.values.random.usize(..=call.driver_data.len() + 4);
            let filler = self.values.one_of(&[0, 1, u32::MAX]);
            call.driver_data.resize(length, filler);
        }
        if self.values.rarely() && call.response > 0 {
            // A CQ's record cannot be tagged without its number.
            let least = usize::from(self.mthca && call.creates == Some(Kind::Cq));
            call.driver_response.0 = self.values.random.usize(least..8);
        }
    }

    fn make(&mut self, call: &Call, tally: &mut Tally) -> Result<Option<u32>> {
        let result = perform(&self.file, call)?;
        tally.add(call.name, result.is_ok());
        let Ok(response) = result else {
            return Ok(None);
        };
        let (handle, name) = (response[0], response[1]);
        self.objects.extend(call.creates.map(|kind| Object {
            kind,
            handle,
            name,
            tag: consumer_tag(call, &response).filter(|_| self.mthca && kind == Kind::Cq),
        }));
        self.objects
            .retain(|object| call.destroys != Some((object.kind, object.handle)));
        Ok(Some(handle))
    }

    pub fn step(&mut self, tally: &mut Tally) -> Result<()> {
        if self.values.random.u8(..20) == 0 {
            return self.map(tally);
        }
        let mut call = self.choose();
        self.distort(&mut call);
        self.make(&call, tally).map(drop)
    }

    /// A context may map its doorbells, which the mthca ABI has at every offset, and on ConnectX its
    /// BlueFlame page and the clock.
    fn map(&mut self, tally: &mut Tally) -> Result<()> {
        let page = u64::from(self.values.up_to(5)).saturating_sub(1);
        let pages = self.values.one_of(&[1, 1, 1, 2, 1 << 20]);
        let writable = self.values.random.bool();
        let result = raw::try_mapping(self.file.as_fd(), page, pages, writable);
        let offered = self.mthca || page <= 1 || page == 3 && !writable;
        match result {
            Ok(()) => ensure!(offered && pages == 1, "{pages} pages at {page} were mapped"),
            Err(errno) => ensure!(ORDINARY.contains(&errno), "mmap gave {errno}"),
        }
        tally.add("mmap", result.is_ok());
        Ok(())
    }

    /// Two threads resize a CQ while a third destroys it.
    pub fn race(&mut self, tally: &mut Tally) -> Result<()> {
        for _ in 0..RACES {
            let create = self.create_cq();
            let Some(cq) = self.make(&create, tally)? else {
                continue;
            };
            let calls = [
                self.resize_cq(cq),
                destroy(Kind::Cq, cq),
                self.resize_cq(cq),
            ];
            let file = &self.file;
            let results = thread::scope(|scope| {
                let threads = calls
                    .each_ref()
                    .map(|call| scope.spawn(move || perform(file, call)));
                threads.map(|thread| thread.join().expect("a thread panicked"))
            });
            for result in results {
                tally.add("race", result?.is_ok());
            }
        }
        Ok(())
    }
}
