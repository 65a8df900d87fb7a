//! Typed configuration in layers: defaults, the home's `config.yaml`, the project's, the
//! environment and `.env`, flags.
//!
//! [`Config::load`] is the one list of the keys that have an effect.

pub mod edit;
mod env;
mod home;
mod layer;
mod model;
mod providers;
mod reader;
mod safety;
mod secrets;
mod sessions;
mod shapes;
mod trust;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use strum::{Display, EnumString, VariantArray};

pub use env::Env;
pub use home::Home;
pub use model::{Auxiliary, Endpoint, Model, parse_address};
pub use providers::{PROVIDERS, Provider};
use reader::{Choice, Reader};
pub use safety::{Hook, HookEvent, QuickCommand, SafetyConfig, SandboxConfig, TirithConfig};
pub use secrets::Secrets;
pub use sessions::{BusyMode, CompactionConfig, GoalConfig};
pub use trust::Gated;

/// The layer that the command line sets.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub model: Option<String>,
    pub provider: Option<String>,
    pub toolsets: Option<Vec<String>>,
    pub yolo: bool,
    pub accept_hooks: bool,
    pub checkpoints: bool,
    pub verbose: bool,
    pub pass_session_id: bool,
}

#[derive(Clone)]
pub struct Config {
    pub home: Home,
    pub env: Env,
    pub flags: Flags,
    pub secrets: Secrets,
    /// `None` until a model is set up.
    pub model: Option<Model>,
    pub max_turns: u32,
    pub max_retries: u32,
    pub toolsets: Vec<String>,
    pub safety: SafetyConfig,
    pub sandbox: SandboxConfig,
    /// For `approvals.mode: smart`.
    pub approval_model: Option<Auxiliary>,
    pub title_model: Option<Auxiliary>,
    pub compaction: CompactionConfig,
    pub goals: GoalConfig,
    pub hooks: Vec<Hook>,
    pub quick_commands: Vec<QuickCommand>,
    /// The root of the project whose settings are layered in, and those of them that need trust.
    root: PathBuf,
    pub gated: Option<Gated>,
    pub file_read_max_chars: usize,
    pub context_file_max_chars: usize,
    pub checkpoints: CheckpointConfig,
    pub terminal: TerminalConfig,
    pub display: DisplayConfig,
    pub logging: LoggingConfig,
}

#[derive(Debug, Clone, Copy)]
pub struct CheckpointConfig {
    pub enabled: bool,
    /// For each project.
    pub max_turns: u32,
    /// In bytes, for all projects together.
    pub max_total_size: u64,
    pub max_file_size: u64,
    pub retention: Option<Duration>,
}

#[derive(Clone)]
pub struct TerminalConfig {
    pub timeout: Duration,
    /// The whole environment that a child process starts with.
    pub env: BTreeMap<OsString, OsString>,
}

#[derive(Debug, Clone, Copy)]
pub struct DisplayConfig {
    pub tool_progress: ToolProgress,
    pub show_reasoning: bool,
    pub inline_diffs: bool,
    pub show_cost: bool,
    pub busy: BusyMode,
    /// A turn that has taken this long rings when it ends or waits.
    pub bell_after: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub struct LoggingConfig {
    pub level: LogLevel,
    pub max_size_mb: NonZeroU32,
    pub backup_count: u32,
}

impl Config {
    pub fn load(home: Home, mut env: Env, flags: Flags, root: &Path) -> anyhow::Result<Self> {
        env.load(&home.env_file())?;
        let (file, gated) = Reader::open(&home, root, &env)?;
        let positive = |key, default| file.get(key).map(|set| set.map_or(default, NonZeroU32::get));

        let model = model::Settings::read(&file)?.resolve(&file, &env, &flags)?;
        let secrets = Secrets::gather(&env, &file.texts())?;
        let redacts =
            file.overridden("security.redact_secrets", "HERMES_REDACT_SECRETS")?.unwrap_or(true);
        let passthrough: Vec<_> = file.get("terminal.env_passthrough")?.unwrap_or_default();
        let toolsets = file.first(&["platform_toolsets.cli", "toolsets"])?;
        let tool_progress = file.get("display.tool_progress")?.unwrap_or(ToolProgress::All);
        let max_turns = file.overridden("agent.max_turns", "HERMES_MAX_ITERATIONS")?;

        Ok(Self {
            approval_model: model::auxiliary(
                &file,
                &env,
                &["auxiliary.approval."],
                model.as_ref(),
                30,
            )?,
            title_model: sessions::title_model(&file, &env, model.as_ref())?,
            compaction: CompactionConfig::read(&file, &env, model.as_ref())?,
            goals: GoalConfig::read(&file, &env, model.as_ref())?,
            model,
            max_turns: max_turns.map_or(90, NonZeroU32::get),
            max_retries: file.get("agent.api_max_retries")?.unwrap_or(4),
            toolsets: flags.toolsets.clone().or(toolsets).unwrap_or(vec!["hermes-cli".into()]),
            safety: SafetyConfig::read(&file, &flags)?,
            sandbox: SandboxConfig::read(&file)?,
            hooks: Hook::read_all(&file, &flags)?,
            quick_commands: QuickCommand::read_all(&file)?,
            root: root.to_owned(),
            gated,
            file_read_max_chars: positive("file_read_max_chars", 100_000)? as usize,
            context_file_max_chars: positive("context_file_max_chars", 40_000)? as usize,
            checkpoints: CheckpointConfig::read(&file, &flags)?,
            terminal: TerminalConfig {
                timeout: Duration::from_secs(positive("terminal.timeout", 180)?.into()),
                env: secrets.child_env(&env, &passthrough),
            },
            display: DisplayConfig {
                tool_progress: if flags.verbose { ToolProgress::Verbose } else { tool_progress },
                show_reasoning: file.get("display.show_reasoning")?.unwrap_or(false),
                inline_diffs: file.get("display.inline_diffs")?.unwrap_or(true),
                show_cost: file.get("display.show_cost")?.unwrap_or(true),
                busy: file.get("display.busy_input_mode")?.unwrap_or(BusyMode::Steer),
                bell_after: match file.get::<bool>("display.bell_on_complete")? {
                    Some(always) => always.then_some(Duration::ZERO),
                    None => Some(LONG_TURN),
                },
            },
            logging: LoggingConfig {
                level: file.get("logging.level")?.unwrap_or(LogLevel::Info),
                max_size_mb: file.get("logging.max_size_mb")?.unwrap_or(DEFAULT_LOG_MB),
                backup_count: file.get("logging.backup_count")?.unwrap_or(3),
            },
            secrets: secrets.redacting(redacts),
            home,
            env,
            flags,
        })
    }

    /// Reads the files again, under the same environment and flags.
    pub fn reload(&self) -> anyhow::Result<Self> {
        self.for_project(&self.root)
    }

    pub fn for_project(&self, root: &Path) -> anyhow::Result<Self> {
        Self::load(self.home.clone(), self.env.clone(), self.flags.clone(), root)
    }
}

impl CheckpointConfig {
    fn read(file: &Reader, flags: &Flags) -> anyhow::Result<Self> {
        let positive = |key, default| file.get(key).map(|set| set.map_or(default, NonZeroU32::get));
        let days: Option<u32> = file.get("checkpoints.retention_days")?;
        Ok(Self {
            enabled: file.get("checkpoints.enabled")?.unwrap_or(true) || flags.checkpoints,
            max_turns: positive("checkpoints.max_snapshots", 50)?,
            max_total_size: u64::from(positive("checkpoints.max_total_size_mb", 500)?) << 20,
            max_file_size: u64::from(positive("checkpoints.max_file_size_mb", 10)?) << 20,
            retention: days
                .filter(|&days| days > 0)
                .map(|days| Duration::from_hours(u64::from(days) * 24)),
        })
    }
}

const LONG_TURN: Duration = Duration::from_secs(15);
const DEFAULT_LOG_MB: NonZeroU32 = NonZeroU32::new(5).unwrap();

/// How much of the tools' work the conversation shows.
///
/// Hermes reads YAML 1.1, and so writes a bare `off` back as `false`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum ToolProgress {
    #[strum(to_string = "off", serialize = "false")]
    Off,
    /// A run of calls to one tool shows once.
    New,
    #[strum(to_string = "all", serialize = "true")]
    All,
    Verbose,
}

impl ToolProgress {
    pub fn next(self) -> Self {
        match self {
            Self::Off => Self::New,
            Self::New => Self::All,
            Self::All => Self::Verbose,
            Self::Verbose => Self::Off,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
pub enum LogLevel {
    Debug,
    Info,
    #[strum(to_string = "WARNING", serialize = "WARN")]
    Warning,
    #[strum(to_string = "ERROR", serialize = "CRITICAL")]
    Error,
}

impl From<LogLevel> for log::LevelFilter {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Debug => Self::Debug,
            LogLevel::Info => Self::Info,
            LogLevel::Warning => Self::Warn,
            LogLevel::Error => Self::Error,
        }
    }
}

impl Choice for ToolProgress {}
impl Choice for LogLevel {}
