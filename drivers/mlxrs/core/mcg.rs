// SPDX-License-Identifier: GPL-2.0

//! Multicast groups.
//!
//! The adapter has a hash table of groups, and chains those that collide through the second half of
//! the table. The driver keeps its own copy, and so only ever writes. Each change becomes visible
//! with one write.
//!
//! A client counts each attachment as a use of the QP, and never destroys a QP that it failed to
//! detach. So every attachment is counted here too, and detaching cannot fail.

use crate::{
    caps::power,
    cmd::{
        Cmd,
        Command,
        Failure, //
    },
    hca::Hca,
    id::allocator::{
        Id,
        IdAllocator, //
    }, //
};
use hca::{
    command::Opcode,
    connectx::{
        modifier,
        PROTOCOL_ETHERNET, //
    },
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

pub(crate) type Gid = [u8; 16];

struct Membership {
    member: Member,
    attachments: u32,
}

#[derive(Default)]
struct Group {
    /// No GID of an InfiniBand group stands for an Ethernet address, so it is the whole key.
    gid: Gid,
    protocol: u8,
    members: KVec<Membership>,
    /// Its entry, unless it is the first of its chain and so lies in the bucket.
    overflow: Option<Id>,
}

/// The groups of one hash bucket, in the order in which they are linked.
struct Chain<'a> {
    table: &'a McgTable,
    bucket: u32,
    groups: &'a mut KVec<Group>,
}

/// The chain of each hash bucket that has one.
type Chains = RBTree<u32, KVec<Group>>;

/// The multicast groups of one adapter.
pub(crate) struct McgTable {
    /// How many QPs one group can have.
    pub(crate) max_members: u32,
    chains: Pin<KBox<Mutex<Chains>>>,
    buckets: u32,
    overflow: Arc<IdAllocator>,
    counts_members: bool,
    cmd: Arc<Cmd>,
}

impl McgTable {
    /// Creates a table with no groups.
    pub(crate) fn new(hca: &Hca) -> Result<Self> {
        let limits = hca.limits();
        let room = (limits.mcg_entry_size - multicast::Group::SIZE as u32) / Member::SIZE as u32;
        let buckets = limits.mcgs / 2;
        Ok(Self {
            max_members: room.min(power(hca.caps.dev.log_max_group_members(), 16)),
            chains: KBox::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL)?,
            buckets,
            overflow: IdAllocator::new(buckets..limits.mcgs, KVec::new())?,
            counts_members: hca.caps.features.counts_mcg_members,
            cmd: hca.cmd.clone(),
        })
    }

    /// Adds a QP to a group. However often it is added, it gets one copy of each packet.
    pub(crate) fn attach(&self, protocol: u8, gid: Gid, member: Member) -> Result {
        let input = GroupHash::zeroed().with_gid(gid);
        let command = Command::new(Opcode::MGID_HASH).with_modifier(match protocol {
            PROTOCOL_ETHERNET => modifier::ETHERNET_HASH,
            _ => 0,
        });
        let hash = self.cmd.send(command, &input)?;
        // CAST: The hash is in the low 16 bits.
        let bucket = u32::from(hash as u16);
        if bucket >= self.buckets {
            return Err(EIO);
        }

        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut chains = self.chains.lock();
        if chains.get(&bucket).is_none() {
            chains.insert(node.into_node(bucket, KVec::new()));
        }
        let membership = Membership {
            member: member.with_valid(!self.counts_members),
            attachments: 1,
        };
        self.change(&mut chains, bucket, |chain| match chain.position(gid) {
            Some(position) => chain.add_member(position, membership),
            None => chain.add_group(protocol, gid, membership),
        })
    }

    /// Undoes one attachment. `EINVAL` if there is none.
    pub(crate) fn detach(&self, gid: Gid, qpn: u32) -> Result {
        self.change_group(gid, |chain, position| chain.remove_member(position, qpn))
    }

    /// Puts QP `new` in the place of QP `old`, so that each packet goes to exactly one of them.
    pub(crate) fn replace(&self, gid: Gid, old: u32, new: u32) -> Result {
        self.change_group(gid, |chain, position| {
            let mut members = chain.members(position)?.iter_mut();
            let known = members
                .find(|known| known.member.qpn() == old)
                .ok_or(EINVAL)?;
            known.member = known.member.with_qpn(new);
            chain.write(position)?;
            Ok(())
        })
    }

    fn change_group(
        &self,
        gid: Gid,
        change: impl FnOnce(&mut Chain<'_>, usize) -> Result,
    ) -> Result {
        let mut chains = self.chains.lock();
        let mut all = chains.iter();
        let (&bucket, _) = all
            .find(|(_, groups)| groups.iter().any(|group| group.gid == gid))
            .ok_or(EINVAL)?;
        self.change(&mut chains, bucket, |chain| {
            change(chain, chain.position(gid).ok_or(EINVAL)?)
        })
    }

    fn change(
        &self,
        chains: &mut Chains,
        bucket: u32,
        change: impl FnOnce(&mut Chain<'_>) -> Result,
    ) -> Result {
        let mut chain = Chain {
            table: self,
            bucket,
            groups: chains.get_mut(&bucket).ok_or(EINVAL)?,
        };
        let result = change(&mut chain);
        if chain.groups.is_empty() {
            chains.remove(&bucket);
        }
        result
    }

    fn write(&self, entry: u32, group: &Group, next: u32) -> Result<u64, Failure> {
        // CAST: A group has at most `max_members`.
        let count = if self.counts_members {
            group.members.len() as u32
        } else {
            0
        };
        let header = multicast::Group::zeroed()
            .with_gid(group.gid)
            .with_protocol(group.protocol)
            .with_next(next)
            .with_member_count(count);
        let mut session = self.cmd.session();
        session.append(header.words());
        for membership in &group.members {
            session.append(membership.member.words());
        }
        session.execute(Command::on(Opcode::WRITE_MCG, entry))
    }
}

impl Chain<'_> {
    fn position(&self, gid: Gid) -> Option<usize> {
        self.groups.iter().position(|group| group.gid == gid)
    }

    fn entry_of(&self, group: &Group) -> u32 {
        group.overflow.as_ref().map_or(self.bucket, Id::get)
    }

    /// Writes the group at `position`, or empties the bucket if the chain has no group left.
    fn write(&self, position: usize) -> Result<u64, Failure> {
        let none = Group::default();
        let group = self.groups.get(position).unwrap_or(&none);
        let next = self
            .groups
            .get(position + 1)
            .map_or(0, |next| self.entry_of(next));
        self.table.write(self.entry_of(group), group, next)
    }

    fn members(&mut self, position: usize) -> Result<&mut KVec<Membership>> {
        Ok(&mut self.groups.get_mut(position).ok_or(EINVAL)?.members)
    }

    fn add_member(&mut self, position: usize, new: Membership) -> Result {
        let limit = self.table.max_members as usize;
        let members = self.members(position)?;
        if let Some(known) = members
            .iter_mut()
            .find(|known| known.member.qpn() == new.member.qpn())
        {
            known.attachments = known.attachments.checked_add(1).ok_or(ENOMEM)?;
            return Ok(());
        }
        if members.len() >= limit {
            return Err(ENOMEM);
        }
        members.push(new, GFP_KERNEL)?;
        if let Err(failure) = self.write(position) {
            self.members(position)?.pop();
            return Err(failure.into());
        }
        Ok(())
    }

    fn add_group(&mut self, protocol: u8, gid: Gid, first: Membership) -> Result {
        let position = self.groups.len();
        let previous = position.checked_sub(1);
        let mut group = Group {
            gid,
            protocol,
            members: KVec::new(),
            overflow: previous.map(|_| self.table.overflow.alloc()).transpose()?,
        };
        group.members.push(first, GFP_KERNEL)?;
        self.groups.push(group, GFP_KERNEL)?;

        let link = |_| previous.map(|previous| self.write(previous)).transpose();
        if let Err(failure) = self.write(position).and_then(link) {
            self.groups.pop();
            return Err(failure.into());
        }
        Ok(())
    }

    fn remove_member(&mut self, position: usize, qpn: u32) -> Result {
        let members = self.members(position)?;
        let mut listed = members.iter_mut().enumerate();
        let (index, known) = listed
            .find(|(_, known)| known.member.qpn() == qpn)
            .ok_or(EINVAL)?;
        known.attachments -= 1;
        if known.attachments != 0 {
            return Ok(());
        }
        members.remove(index)?;

        // An empty group is skipped by the one before it. The bucket cannot be skipped, so the
        // second group moves into it. The entry that falls free is not reused until after the
        // write, as the caller holds the table's lock.
        let mut changed = position;
        if members.is_empty() {
            self.groups.remove(position)?;
            changed = position.saturating_sub(1);
            if let Some(first) = self.groups.first_mut() {
                first.overflow = None;
            }
        }
        if self.write(changed).is_err() {
            self.table.cmd.abandon();
        }
        Ok(())
    }
}
