//! `hermes -w`: a fresh git worktree on a branch of its own.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bstr::ByteSlice;

use crate::checkpoint::is_cache;
use crate::config::Config;
use crate::git;
use crate::os;
use crate::project::Project;

pub struct Worktree {
    repository: PathBuf,
    pub project: Project,
    branch: String,
    base: Vec<u8>,
}

impl Worktree {
    pub fn create(config: &Config, from: &Project) -> anyhow::Result<Self> {
        let git = || git::command(config, &from.root);
        ensure!(from.branch().is_some(), "-w needs a git repository");
        let base = git::run(git().args(["rev-parse", "--verify", "HEAD"])).ok();
        let base = base.context("-w needs a commit to start from")?;

        let name = format!("hermes-{:08x}", fastrand::u32(..));
        let (shelf, branch) = (from.root.join(".worktrees"), format!("hermes/{name}"));
        std::fs::create_dir_all(&shelf).with_context(|| shelf.display().to_string())?;
        // It ignores itself, so that none of the user's files has to change.
        if !shelf.join(".gitignore").exists() {
            std::fs::write(shelf.join(".gitignore"), "*\n")?;
        }
        let root = os::real(&shelf)?.join(name);
        git::run(git().args(["worktree", "add", "--quiet", "-b", &branch]).arg(&root))?;
        let folder =
            Some(root.join(from.folder.strip_prefix(&from.root)?)).filter(|folder| folder.is_dir());
        let project = Project::around(&folder.unwrap_or(root))?;
        Ok(Self { repository: from.root.clone(), project, branch, base })
    }

    /// Removes it if it holds no work. Otherwise it stays, and this says where.
    pub fn leave(self, config: &Config) -> Option<String> {
        let reason = match self.remove_if_unused(config) {
            Ok(true) => return None,
            Ok(false) => "it holds work".to_owned(),
            Err(error) => format!("{error:#}"),
        };
        Some(format!(
            "The worktree stays: {reason}.\n  path:   {}\n  branch: {}",
            self.project.root.display(),
            self.branch
        ))
    }

    fn remove_if_unused(&self, config: &Config) -> anyhow::Result<bool> {
        let root = &self.project.root;
        let run = |folder: &Path, arguments: &[&str]| {
            git::run(git::command(config, folder).args(arguments))
        };
        let status = run(
            root,
            &["status", "--porcelain", "-z", "--untracked-files=all", "--ignored=matching"],
        )?;
        let is_disposable = |item: &[u8]| {
            item.strip_prefix(b"!! ").is_some_and(|path| is_cache(&root.join(path.to_path_lossy())))
        };
        let tips = run(root, &["rev-parse", "HEAD", &format!("refs/heads/{}", self.branch)])?;
        if tips != self.base.repeat(2) || !git::items(&status).all(is_disposable) {
            return Ok(false);
        }
        git::run(git::command(config, &self.repository).args(["worktree", "remove"]).arg(root))?;
        run(&self.repository, &["branch", "--quiet", "-D", &self.branch]).map(|_| true)
    }
}
