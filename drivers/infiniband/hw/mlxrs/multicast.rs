// SPDX-License-Identifier: GPL-2.0

//! Multicast groups.
//!
//! The adapter has a hash table of groups, and chains those that collide through the second half of
//! the table. The driver keeps its own copy, and so only ever writes. Each change becomes visible
//! with one write, and the copy follows once that has succeeded.

use crate::{
    chip::Chip,
    firmware::Command,
    hardware::Hardware,
    numbers::{
        Number,
        Numbers, //
    }, //
};
use hca::{
    command::Opcode,
    multicast::{
        self,
        GroupHash,
        Member, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

type Gid = [u8; 16];

/// How a chip lists the members of a group.
pub(crate) trait Multicast {
    fn group_member(qpn: u32, block_loopback: bool) -> Member;

    /// The value of [`multicast::Group::member_count`] for `count` members.
    fn group_member_count(count: u32) -> u32;
}

#[derive(Default)]
struct Group {
    gid: Gid,
    members: KVec<Member>,
    /// Its entry, unless it is the first of its chain and so lies in the bucket.
    overflow: Option<Number>,
}

/// The groups of one hash bucket, in the order in which they are linked.
struct Chain<'a, C> {
    hardware: &'a Hardware<C>,
    bucket: u32,
    groups: &'a mut KVec<Group>,
}

/// The chain of each hash bucket that has one.
type Chains = RBTree<u32, KVec<Group>>;

pub(crate) struct Groups {
    chains: Pin<KBox<Mutex<Chains>>>,
    overflow: Arc<Numbers>,
}

/// How many QPs one group can have.
pub(crate) fn max_members<C: Chip>(hardware: &Hardware<C>) -> u32 {
    let room = hardware.limits().group_entry_size - multicast::Group::SIZE as u32;
    let allowed = crate::limits::power(hardware.about.caps.log_max_group_members(), 16);
    allowed.min(room / Member::SIZE as u32)
}

impl Groups {
    pub(crate) fn new(entries: u32) -> Result<Self> {
        Ok(Self {
            chains: KBox::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL)?,
            overflow: Numbers::new(entries / 2..entries, KVec::new())?,
        })
    }

    /// Adds a QP to a group. Adding it again changes nothing.
    pub(crate) fn attach<C: Chip>(
        &self,
        hardware: &Hardware<C>,
        gid: Gid,
        member: Member,
    ) -> Result {
        self.change(hardware, gid, |chain| match chain.position(gid) {
            Some(position) => chain.add_member(position, member),
            None => chain.add_group(gid, member, &self.overflow),
        })
    }

    pub(crate) fn detach<C: Chip>(&self, hardware: &Hardware<C>, gid: Gid, qpn: u32) -> Result {
        self.change(hardware, gid, |chain| {
            chain.remove_member(chain.position(gid).ok_or(EINVAL)?, qpn)
        })
    }

    fn change<C: Chip>(
        &self,
        hardware: &Hardware<C>,
        gid: Gid,
        change: impl FnOnce(&mut Chain<'_, C>) -> Result,
    ) -> Result {
        let input = GroupHash::zeroed().with_gid(gid);
        let hash = hardware
            .firmware
            .send(Command::new(Opcode::MGID_HASH), &input)?;
        // CAST: The hash is in the low 16 bits.
        let bucket = u32::from(hash as u16);
        if bucket >= hardware.limits().groups / 2 {
            return Err(EIO);
        }

        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut chains = self.chains.lock();
        let mut groups = chains.remove(&bucket).unwrap_or_default();
        let result = change(&mut Chain {
            hardware,
            bucket,
            groups: &mut groups,
        });
        if !groups.is_empty() {
            chains.insert(node.into_node(bucket, groups));
        }
        result
    }
}

impl<C: Chip> Chain<'_, C> {
    fn position(&self, gid: Gid) -> Option<usize> {
        self.groups.iter().position(|group| group.gid == gid)
    }

    fn entry_of(&self, group: &Group) -> u32 {
        group.overflow.as_ref().map_or(self.bucket, Number::get)
    }

    /// The entry that the group at `position` links to.
    fn entry_after(&self, position: usize) -> u32 {
        let next = self.groups.get(position + 1);
        next.map_or(0, |next| self.entry_of(next))
    }

    fn write(&self, entry: u32, group: &Group, next: u32) -> Result {
        let header = multicast::Group::zeroed()
            .with_gid(group.gid)
            .with_next(next)
            .with_member_count(C::group_member_count(group.members.len().try_into()?));
        let mut session = self.hardware.firmware.session();
        session.append(header.words());
        for member in &group.members {
            session.append(member.words());
        }
        session.execute(Command::on(Opcode::WRITE_MCG, entry))?;
        Ok(())
    }

    /// Writes the group at `position` again, with a link to `next`.
    fn rewrite(&self, position: usize, next: u32) -> Result {
        let group = self.groups.get(position).ok_or(EINVAL)?;
        self.write(self.entry_of(group), group, next)
    }

    fn members(&mut self, position: usize) -> Result<&mut KVec<Member>> {
        Ok(&mut self.groups.get_mut(position).ok_or(EINVAL)?.members)
    }

    fn add_member(&mut self, position: usize, member: Member) -> Result {
        let limit = max_members(self.hardware) as usize;
        let members = self.members(position)?;
        if members.iter().any(|other| other.qpn() == member.qpn()) {
            return Ok(());
        }
        if members.len() >= limit {
            return Err(ENOMEM);
        }
        members.push(member, GFP_KERNEL)?;
        let result = self.rewrite(position, self.entry_after(position));
        if result.is_err() {
            self.members(position)?.pop();
        }
        result
    }

    fn add_group(&mut self, gid: Gid, member: Member, overflow: &Arc<Numbers>) -> Result {
        let last = self.groups.len().checked_sub(1);
        let group = Group {
            gid,
            members: KVec::from_elem(member, 1, GFP_KERNEL)?,
            overflow: last.map(|_| overflow.take()).transpose()?,
        };
        self.groups.reserve(1, GFP_KERNEL)?;

        let entry = self.entry_of(&group);
        self.write(entry, &group, 0)?;
        if let Some(last) = last {
            self.rewrite(last, entry)?;
        }
        Ok(self.groups.push_within_capacity(group)?)
    }

    fn remove_member(&mut self, position: usize, qpn: u32) -> Result {
        let members = self.members(position)?;
        let index = members.iter().position(|member| member.qpn() == qpn);
        let member = members.remove(index.ok_or(EINVAL)?)?;
        let result = if members.is_empty() {
            self.remove_group(position)
        } else {
            self.rewrite(position, self.entry_after(position))
        };
        if result.is_err() {
            self.members(position)?.push_within_capacity(member)?;
        }
        result
    }

    fn remove_group(&mut self, position: usize) -> Result {
        match (position.checked_sub(1), self.groups.get(position + 1)) {
            (Some(previous), _) => self.rewrite(previous, self.entry_after(position))?,
            // The bucket cannot be skipped, so the second group moves into it.
            (None, Some(second)) => self.write(self.bucket, second, self.entry_after(1))?,
            (None, None) => self.write(self.bucket, &Group::default(), 0)?,
        }
        self.groups.remove(position)?;
        if let Some(first) = self.groups.first_mut() {
            first.overflow = None;
        }
        Ok(())
    }
}
