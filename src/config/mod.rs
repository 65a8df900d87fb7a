//! Typed configuration in layers: defaults, `config.yaml`, `.env` and the environment, flags.
//!
//! [`Config::load`] is the one list of the keys that have an effect.

pub mod edit;
mod env;
mod home;
mod model;
mod providers;
mod reader;
mod secrets;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::time::Duration;

use strum::{Display, EnumString, VariantArray};

pub use env::Env;
pub use home::Home;
pub use model::{Endpoint, Model, parse_address};
pub use providers::{PROVIDERS, Provider};
use reader::{Choice, Reader};
pub use secrets::Secrets;

/// The layer that the command line sets.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub model: Option<String>,
    pub provider: Option<String>,
    pub toolsets: Option<Vec<String>>,
    pub yolo: bool,
    pub checkpoints: bool,
    pub verbose: bool,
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
    pub approvals: ApprovalMode,
    /// Safety settings that this program cannot honour. Any of them stops shell commands.
    pub unhonoured: Vec<&'static str>,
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
}

#[derive(Debug, Clone, Copy)]
pub struct LoggingConfig {
    pub level: LogLevel,
    pub max_size_mb: NonZeroU32,
    pub backup_count: u32,
}

impl Config {
    pub fn load(home: Home, mut env: Env, flags: Flags) -> anyhow::Result<Self> {
        env.load(&home.env_file())?;
        let file = Reader::open(&home.config_file(), &env)?;
        let positive = |key, default| file.get(key).map(|set| set.map_or(default, NonZeroU32::get));

        let model = model::Settings::read(&file)?;
        let secrets = Secrets::gather(&env, &file.texts())?;
        let passthrough: Vec<_> = file.get("terminal.env_passthrough")?.unwrap_or_default();
        let toolsets = file.first(&["platform_toolsets.cli", "toolsets"])?;
        let approvals = file.get("approvals.mode")?.unwrap_or(ApprovalMode::Manual);
        let yolo = flags.yolo || file.variable("HERMES_YOLO_MODE")?.unwrap_or(false);
        let tool_progress = file.get("display.tool_progress")?.unwrap_or(ToolProgress::All);
        let max_turns = file.overridden("agent.max_turns", "HERMES_MAX_ITERATIONS")?;

        Ok(Self {
            model: model.resolve(&file, &env, &flags)?,
            max_turns: max_turns.map_or(90, NonZeroU32::get),
            max_retries: file.get("agent.api_max_retries")?.unwrap_or(4),
            toolsets: flags.toolsets.clone().or(toolsets).unwrap_or(vec!["hermes-cli".into()]),
            approvals: if yolo { ApprovalMode::Off } else { approvals },
            unhonoured: unhonoured(&file)?,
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
            },
            logging: LoggingConfig {
                level: file.get("logging.level")?.unwrap_or(LogLevel::Info),
                max_size_mb: file.get("logging.max_size_mb")?.unwrap_or(DEFAULT_LOG_MB),
                backup_count: file.get("logging.backup_count")?.unwrap_or(3),
            },
            secrets,
            home,
            env,
            flags,
        })
    }

    /// Reads the files again, under the same environment and flags.
    pub fn reload(&self) -> anyhow::Result<Self> {
        Self::load(self.home.clone(), self.env.clone(), self.flags.clone())
    }
}

impl CheckpointConfig {
    fn read(file: &Reader, flags: &Flags) -> anyhow::Result<Self> {
        // `checkpoints: false` stands for the whole section.
        let is_section = file.is_section("checkpoints")?;
        let positive = |key, default| {
            let set = if is_section { file.get(key)? } else { None };
            anyhow::Ok(set.map_or(default, NonZeroU32::get))
        };
        let days: Option<u32> =
            if is_section { file.get("checkpoints.retention_days")? } else { None };
        Ok(Self {
            enabled: file
                .get(if is_section { "checkpoints.enabled" } else { "checkpoints" })?
                .unwrap_or(true)
                || flags.checkpoints,
            max_turns: positive("checkpoints.max_snapshots", 50)?,
            max_total_size: u64::from(positive("checkpoints.max_total_size_mb", 500)?) << 20,
            max_file_size: u64::from(positive("checkpoints.max_file_size_mb", 10)?) << 20,
            retention: days
                .filter(|&days| days > 0)
                .map(|days| Duration::from_hours(u64::from(days) * 24)),
        })
    }
}

const DEFAULT_LOG_MB: NonZeroU32 = NonZeroU32::new(5).unwrap();

fn unhonoured(file: &Reader) -> anyhow::Result<Vec<&'static str>> {
    let is_remote =
        |backend: Option<String>| backend.is_some_and(|b| !b.eq_ignore_ascii_case("local"));
    let settings = [
        ("terminal.backend", is_remote(file.get("terminal.backend")?)),
        ("TERMINAL_ENV", is_remote(file.variable("TERMINAL_ENV")?)),
        ("approvals.deny", file.is_set("approvals.deny")?),
        ("hooks.pre_tool_call", file.is_set("hooks.pre_tool_call")?),
    ];
    Ok(settings.into_iter().filter_map(|(key, set)| set.then_some(key)).collect())
}

// Hermes reads YAML 1.1, and so writes a bare `off` back as `false`.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum ApprovalMode {
    /// No model judges risks here, so `smart` asks like `manual`.
    #[strum(to_string = "manual", serialize = "smart")]
    Manual,
    #[strum(to_string = "off", serialize = "false")]
    Off,
}

/// How much of the tools' work the conversation shows.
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

impl Choice for ApprovalMode {}
impl Choice for ToolProgress {}
impl Choice for LogLevel {}
