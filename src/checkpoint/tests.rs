//! Random trees through random steps of the agent and edits of the user, on a real file system.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::config::{Env, Flags};

const PATHS: [&[u8]; 9] =
    [b"a", b"b", b"d", b"d/a", b"d/e", b"d/e/f", "公共 x".as_bytes(), b"\xff\n", b"g/h"];

#[derive(Debug, Clone)]
enum Op {
    Write(usize),
    Binary(usize),
    /// Adds a line at this place among the file's lines.
    Insert(usize, usize),
    DropLine(usize, usize),
    Remove(usize),
    Rename(usize, usize),
    Mode(usize, u32),
    Link(usize, usize),
    Folder(usize),
}

#[derive(Debug, Clone)]
enum Act {
    Command(Vec<Op>),
    Edit(usize, usize),
    User(Op),
}

fn op() -> impl Strategy<Value = Op> {
    let path = || 0..PATHS.len();
    prop_oneof![
        3 => path().prop_map(Op::Write),
        1 => path().prop_map(Op::Binary),
        4 => (path(), 0..8usize).prop_map(|(path, line)| Op::Insert(path, line)),
        2 => (path(), 0..8usize).prop_map(|(path, line)| Op::DropLine(path, line)),
        2 => path().prop_map(Op::Remove),
        2 => (path(), path()).prop_map(|(from, to)| Op::Rename(from, to)),
        2 => (path(), prop::sample::select(vec![0o700, 0o755, 0o640])).prop_map(|(path, mode)| Op::Mode(path, mode)),
        1 => (path(), path()).prop_map(|(path, target)| Op::Link(path, target)),
        1 => path().prop_map(Op::Folder),
    ]
}

fn act() -> impl Strategy<Value = Act> {
    prop_oneof![
        3 => vec(op(), 1..4).prop_map(Act::Command),
        2 => (0..PATHS.len(), 0..8usize).prop_map(|(path, line)| Act::Edit(path, line)),
        2 => op().prop_map(Act::User),
    ]
}

type Picture = BTreeMap<PathBuf, (u32, Vec<u8>)>;

struct World {
    tracker: Tracker,
    root: PathBuf,
    lines_written: usize,
    _scratch: tempfile::TempDir,
}

impl World {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let [root, home] =
            ["project", "home"].map(|name| scratch.path().canonicalize().unwrap().join(name));
        fs::create_dir(&root).unwrap();
        let config = Config::load(Home::at(home), Env::default(), Flags::default(), &root).unwrap();
        let (ledger, project) = (
            Store::sessions(config.home.clone()),
            Project { root: root.clone(), folder: root.clone() },
        );
        let tracker = Tracker::new(Checkpoints::new(&config, ledger, project, "test".to_owned()));
        Self { tracker, root, lines_written: 0, _scratch: scratch }
    }

    fn path(&self, index: usize) -> PathBuf {
        self.root.join(OsStr::from_bytes(PATHS[index]))
    }

    /// Every line is unique, and names its author.
    fn line(&mut self, author: &str) -> Vec<u8> {
        self.lines_written += 1;
        format!("{author} {}\n", self.lines_written).into_bytes()
    }

    /// Many ops cannot be done to what happens to be there, and do nothing.
    fn try_op(&mut self, op: &Op, author: &str) {
        _ = self.perform(op, author);
    }

    fn perform(&mut self, op: &Op, author: &str) -> io::Result<()> {
        let with_folder = |path: PathBuf| fs::create_dir_all(path.parent().unwrap()).map(|()| path);
        match *op {
            Op::Write(path) => fs::write(
                with_folder(self.path(path))?,
                [(); 6].map(|()| self.line(author)).concat(),
            ),
            Op::Binary(path) => fs::write(
                with_folder(self.path(path))?,
                [b"\0\n".to_vec(), self.line(author)].concat(),
            ),
            Op::Insert(path, at) | Op::DropLine(path, at) => {
                let mut lines: Vec<_> = fs::read(self.path(path))?
                    .split_inclusive(|&byte| byte == b'\n')
                    .map(<[u8]>::to_vec)
                    .collect();
                match op {
                    Op::Insert(..) => lines.insert(at.min(lines.len()), self.line(author)),
                    _ => _ = (at < lines.len()).then(|| lines.remove(at)),
                }
                fs::write(self.path(path), lines.concat())
            }
            Op::Remove(path) => {
                fs::remove_dir_all(self.path(path)).or_else(|_| fs::remove_file(self.path(path)))
            }
            Op::Rename(from, to) => fs::rename(self.path(from), self.path(to)),
            Op::Mode(path, mode) => {
                let search = if self.path(path).is_dir() { 0o100 } else { 0 };
                fs::set_permissions(self.path(path), Permissions::from_mode(mode | search))
            }
            Op::Link(path, target) => symlink(self.path(target), self.path(path)),
            Op::Folder(path) => fs::create_dir_all(self.path(path)),
        }
    }

    fn step(&mut self, reach: Reach, origin: Origin, ops: &[Op]) {
        let step = self.tracker.begin(Some(1), "step", reach).unwrap();
        ops.iter().for_each(|op| self.try_op(op, "agent"));
        self.tracker.finish(step, origin).unwrap();
    }

    fn picture(&self) -> Picture {
        let walk = ignore::WalkBuilder::new(&self.root).standard_filters(false).build().skip(1);
        let describe = |entry: ignore::DirEntry| {
            let path = entry.into_path();
            let target = fs::read_link(&path).map(|target| target.as_os_str().as_bytes().to_vec());
            let state = (
                path.symlink_metadata().unwrap().mode(),
                target.or_else(|_| fs::read(&path)).unwrap_or_default(),
            );
            (path, state)
        };
        walk.map(Result::unwrap).map(describe).collect()
    }
}

fn users_lines(picture: &Picture) -> BTreeSet<&[u8]> {
    picture
        .values()
        .flat_map(|(_, bytes)| bytes.split(|&byte| byte == b'\n'))
        .filter(|line| line.starts_with(b"user"))
        .collect()
}

fn differing(a: &Picture, b: &Picture) -> Vec<PathBuf> {
    a.keys().chain(b.keys()).filter(|path| a.get(*path) != b.get(*path)).cloned().collect()
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn a_rollback_takes_only_the_agents_work_and_a_redo_returns_it(setup in vec(op(), 0..12), acts in vec(act(), 1..9), is_watched: bool) {
        let mut world = World::new();
        if is_watched {
            world.tracker.watch();
        }
        setup.iter().for_each(|op| world.try_op(op, "first"));
        let (start, mut users_paths) = (world.picture(), Vec::new());
        for act in &acts {
            match act {
                Act::Command(ops) => world.step(Reach::Project, Origin::Inferred, ops),
                &Act::Edit(path, line) => {
                    let op = if world.path(path).exists() { Op::Insert(path, line) } else { Op::Write(path) };
                    world.step(Reach::Paths(vec![world.path(path)]), Origin::Known, &[op]);
                }
                Act::User(op) => {
                    let before = world.picture();
                    world.try_op(op, "user");
                    users_paths.extend(differing(&before, &world.picture()));
                }
            }
        }

        prop_assert_eq!(world.tracker.reconcile(Some(1)).unwrap(), []);
        let (checkpoints, end) = (&world.tracker.checkpoints, world.picture());
        checkpoints.prune().unwrap();
        let plan = checkpoints.plan_for("all".to_owned(), checkpoints.standing().unwrap()).unwrap();
        let conflicts: Vec<_> = plan.items.iter().filter(|item| item.choice.is_none()).map(|item| checkpoints.place(&item.path)).collect();
        prop_assert!(conflicts.is_empty() || !users_paths.is_empty(), "{conflicts:?}");
        checkpoints.apply(plan).unwrap();
        let back = world.picture();

        for path in differing(&start, &back) {
            let is_related = |other: &PathBuf| other.starts_with(&path) || path.starts_with(other);
            prop_assert!(users_paths.iter().chain(&conflicts).any(is_related), "{path:?} was only the agent's");
        }
        for path in conflicts.iter().filter(|path| end.contains_key(*path)) {
            prop_assert_eq!(back.get(path), end.get(path));
        }
        let (written, kept) = (users_lines(&end), users_lines(&back));
        prop_assert!(kept.is_superset(&written), "lost {:?}", written.difference(&kept).map(|line| line.escape_ascii().to_string()).collect::<Vec<_>>());

        if back != end {
            checkpoints.prune().unwrap();
            prop_assert_eq!(checkpoints.apply(checkpoints.plan(Target::Redo).unwrap()).unwrap().conflicts, 0);
            prop_assert_eq!(differing(&world.picture(), &end), Vec::<PathBuf>::new());
        }
    }
}

#[cfg(target_os = "linux")]
mod watched {
    use super::*;

    /// With a file in `d/e`, and a watcher that covers it.
    fn world() -> (World, PathBuf) {
        let mut world = World::new();
        world.try_op(&Op::Write(5), "first");
        world.tracker.watch();
        world.step(Reach::Project, Origin::Inferred, &[]);
        let file = world.path(5);
        (world, file)
    }

    fn changed_by(world: &World, work: impl FnOnce()) -> Vec<PathBuf> {
        let step = world.tracker.begin(Some(1), "step", Reach::Project).unwrap();
        work();
        let changes = world.tracker.finish(step, Origin::Inferred).unwrap();
        changes.into_iter().map(|change| change.path).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn a_snapshot_by_hints_equals_a_full_walk(steps in vec(vec(op(), 0..6), 1..9)) {
            let (mut world, _) = world();
            for ops in &steps {
                world.step(Reach::Project, Origin::Inferred, ops);
                let walker = Tracker::new(world.tracker.checkpoints.clone());
                walker.warm_up(&Default::default()).unwrap();
                let [hinted, walked] = [&world.tracker, &walker].map(|it| it.last.lock().clone().unwrap());
                prop_assert!(hinted.differences(&walked).is_empty());
            }
        }
    }

    /// By way of a second name, outside the project.
    fn write_silently(world: &World, file: &Path) {
        let outside = world.root.with_file_name("outside");
        fs::hard_link(file, &outside).and_then(|()| fs::write(&outside, "new\n")).unwrap();
        fs::remove_file(outside).unwrap();
    }

    fn roll_back(world: &World) {
        world.tracker.reconcile(Some(1)).unwrap();
        let checkpoints = &world.tracker.checkpoints;
        let plan = checkpoints.plan_for("all".to_owned(), checkpoints.standing().unwrap());
        checkpoints.apply(plan.unwrap()).unwrap();
    }

    #[test]
    fn a_commands_write_that_makes_no_news_is_rolled_back_whatever_follows() {
        let sequels: [fn(&mut World); 3] = [
            |_| {},
            |world| {
                world.step(Reach::Paths(vec![world.path(5)]), Origin::Known, &[Op::Insert(5, 1)])
            },
            |world| {
                let beside = world.path(5).with_file_name("beside");
                fs::write(&beside, "").and_then(|()| fs::remove_file(&beside)).unwrap();
                world.step(Reach::Project, Origin::Inferred, &[]);
            },
        ];
        for sequel in sequels {
            let (mut world, file) = world();
            let start = world.picture();
            assert!(changed_by(&world, || write_silently(&world, &file)).is_empty());
            sequel(&mut world);
            roll_back(&world);
            assert_eq!(start, world.picture());
        }
    }

    #[test]
    fn the_users_write_that_makes_no_news_stays() {
        let (mut world, file) = world();
        world.step(Reach::Project, Origin::Inferred, &[Op::Write(0)]);
        // Until the files' own clock, which lags, has passed the command's end.
        let ended = std::time::SystemTime::now();
        while file.metadata().unwrap().modified().unwrap() <= ended {
            write_silently(&world, &file);
        }
        roll_back(&world);
        assert_eq!((fs::read(file).unwrap(), world.path(0).exists()), (b"new\n".into(), false));
    }

    #[test]
    fn a_file_with_another_name_is_always_looked_at() {
        let (world, file) = world();
        let outside = world.root.with_file_name("outside");
        fs::hard_link(&file, &outside).and_then(|()| fs::write(&file, "seen")).unwrap();
        assert_eq!(
            changed_by(&world, || fs::write(&outside, "new").unwrap()),
            [Path::new("d/e/f")]
        );
    }

    #[test]
    fn more_news_than_the_queue_holds_loses_nothing() {
        let (world, file) = world();
        let room = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        let flood = || {
            for n in 0..room.trim().parse().unwrap() {
                fs::write(world.path(n % 2), "").unwrap();
            }
            fs::write(&file, "after the overflow").unwrap();
        };
        assert_eq!(changed_by(&world, flood), ["a", "b", "d/e/f"].map(Path::new));
    }

    #[test]
    fn a_folder_is_covered_as_soon_as_no_rule_ignores_it() {
        for rules in [".gitignore", ".git/info/exclude"] {
            let (world, file) = world();
            fs::create_dir_all(world.root.join(".git/info")).unwrap();
            fs::write(world.root.join(rules), "e/").unwrap();
            assert!(changed_by(&world, || fs::write(&file, "ignored").unwrap()).is_empty());
            fs::write(world.root.join(rules), "").unwrap();
            let changed = changed_by(&world, || fs::write(&file, "covered").unwrap());
            assert_eq!(changed, [Path::new("d/e/f")]);
        }
    }
}

#[test]
fn what_has_not_changed_is_not_read_again() {
    let world = World::new();
    fs::write(world.path(0), "kept").unwrap();
    let checkpoints = &world.tracker.checkpoints;
    let is_stored = || objects::has(&checkpoints.objects, Id::of(b"kept")).unwrap();
    // A file is read until it is older than the clock's tick, and each read would store it anew.
    let was_skipped = (0..100_000).any(|_| {
        checkpoints
            .objects
            .with(|db| Ok(db.execute("DELETE FROM objects WHERE id = ?1", [Id::of(b"kept").0])?))
            .unwrap();
        Tracker::new(checkpoints.clone()).warm_up(&Default::default()).unwrap();
        !is_stored()
    });
    assert!(was_skipped);
}

#[test]
fn the_stored_format_stays_the_same() {
    let file = State::File { id: Id([7; 32]), mode: 0o644, inode: state::Inode(5) };
    let change = Change {
        path: "a".into(),
        before: file,
        after: State::Uncovered(Gap::Lost),
        origin: Origin::Unsure,
    };
    let expected = [&[0, 1, b'a', 1][..], &[7; 32], &[0xa4, 3, 5, 4, 9, 2]].concat();
    assert_eq!(postcard::to_stdvec(&change).unwrap(), expected);
}
