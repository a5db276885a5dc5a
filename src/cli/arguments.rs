//! The commands and their flags. Those of an import are [`ImportSpec`](crate::ImportSpec)'s own
//! fields.

use std::path::PathBuf;

use clap::{
    Arg, ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand,
    error::{ContextKind, ContextValue},
    parser::ValueSource,
};

use super::{
    flags::{ImportArguments, Machine, is_import_flag},
    graph::GraphCommand,
    remote::ServerFlags,
};
use crate::{
    ConsumeSpec, ExportSpec, Mode, ReplicateSpec, server::ServerSettings, spec::address, store,
};

pub(super) const DEFAULT_STORE: &str = "sqlite:weirgate.db";

const EXAMPLES: &str = "Examples:
  weirgate import orders.csv
  weirgate import 'logs/*.jsonl.gz' --store postgres://ada@localhost/shop --table events --key 2024-03-01
  weirgate plan orders.csv --check
  weirgate export --table orders --to orders.parquet

Exit status: 0 done, 1 failed, 2 wrong usage.";

const IMPORT_EXAMPLES: &str = "Examples:
  weirgate import orders.csv                               into the table orders of ./weirgate.db
  weirgate import orders.csv --mode upsert --on id         update by a key
  weirgate import data/ --table events --once              only the files that are new
  weirgate import prices.csv --decimal , --date-format %d/%m/%Y --type zip=string
  weirgate import dirty.csv --on-error skip --rejects bad.jsonl
  weirgate import --exec 'zcat dump.jsonl.gz' --format jsonl --table dump";

const REPLICATE_EXAMPLES: &str = "Examples:
  weirgate replicate postgres://ada@db/shop --all-tables --store postgres://ada@warehouse/shop
  weirgate replicate postgres://ada@db/shop --source-table orders --mode history --until-end
  weirgate replicate postgres://ada@db/shop --status       how far the copy is behind
  weirgate replicate postgres://ada@db/shop --drop         let the source's log go";

/// Loads files and streams into tables: exact types, all or nothing, in bounded memory
#[derive(Parser)]
#[command(name = "weirgate", version, after_help = EXAMPLES, max_term_width = 120)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[arg(long, global = true, value_name = "ADDRESS", id = "store_address", help = store_help())]
    pub store: Option<String>,
    /// Print one JSON object, on failure too
    #[arg(long, global = true)]
    pub json: bool,
    /// Print no progress and no summary; notices and errors still show
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

fn store_help() -> String {
    let forms = store::address_forms();
    format!("{forms}; by default $WEIRGATE_STORE, else {DEFAULT_STORE}")
}

impl Cli {
    pub fn read() -> Result<Self, clap::Error> {
        let given = Self::command().try_get_matches().map_err(without_secrets)?;
        let mut cli = Self::from_arg_matches(&given)?;
        // A mapping updates stored vertices by default. An `--on-duplicate` that is spelt out
        // applies to those too.
        if let Command::Graph(command) = &mut cli.command
            && let GraphCommand::Mapping { common, .. } = &mut **command
            && mapping_names_on_duplicate(&given)
        {
            common.import.spec.mode.get_or_insert(Mode::Append);
        }
        Ok(cli)
    }
}

fn mapping_names_on_duplicate(given: &ArgMatches) -> bool {
    given
        .subcommand_matches("graph")
        .and_then(|graph| graph.subcommand_matches("mapping"))
        .is_some_and(|flags| flags.value_source("on_duplicate") == Some(ValueSource::CommandLine))
}

/// Masks the argument that the parser quotes in its error. Any value of `--kafka` may be a secret.
fn without_secrets(mut usage: clap::Error) -> clap::Error {
    let is_kafka_setting = usage
        .get(ContextKind::InvalidArg)
        .is_some_and(|flag| flag.to_string().starts_with("--kafka "));
    for kind in [
        ContextKind::InvalidValue,
        ContextKind::InvalidArg,
        ContextKind::InvalidSubcommand,
    ] {
        if let Some(ContextValue::String(text)) = usage.get(kind) {
            let shown = if is_kafka_setting && kind == ContextKind::InvalidValue {
                "***".to_owned()
            } else {
                address::masked(text)
            };
            usage.insert(kind, ContextValue::String(shown));
        }
    }
    usage
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Infer, migrate and load, as one transaction
    #[command(after_help = IMPORT_EXAMPLES)]
    Import(ImportArguments),
    /// Show what an import would do, and write nothing
    Plan(PlanArguments),
    /// Run the imports of a pipeline file; those into one store commit together
    Run(RunArguments),
    /// Follow Kafka topics into tables, exactly once
    #[command(mut_args(for_consumer))]
    Consume {
        #[command(flatten)]
        spec: Box<ConsumeSpec>,
        #[command(flatten)]
        machine: Machine,
    },
    /// Copy PostgreSQL tables, and follow their changes, exactly once
    #[command(mut_args(for_replica), after_help = REPLICATE_EXAMPLES)]
    Replicate(Box<ReplicateArguments>),
    /// Load RDF or related tables as nodes and edges, as one transaction
    #[command(subcommand)]
    Graph(Box<GraphCommand>),
    /// Apply pending migration files
    Migrate {
        /// The folder of migration files
        #[arg(long, value_name = "DIR")]
        migrations: PathBuf,
        /// List the files with their times, and apply nothing
        #[arg(long)]
        status: bool,
    },
    /// Compact small files, and remove unused files, leftover staging tables and expired keys
    Maintain {
        /// The tables; by default all
        tables: Vec<String>,
    },
    /// List the store's tables, or describe one
    Tables {
        /// The table to describe
        table: Option<String>,
    },
    /// Stream tables, a query or parts of a graph out, to files or into another store
    Export {
        #[command(flatten)]
        spec: ExportSpec,
        #[command(flatten)]
        machine: Machine,
    },
    /// Read the store's history of imports, or follow a service's jobs
    Jobs {
        #[command(subcommand)]
        command: JobsCommand,
        #[command(flatten)]
        connection: ServerFlags,
    },
    /// Take imports over gRPC and Arrow Flight; --store is the store named default
    Serve(Box<ServeArguments>),
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// The folder, such as ~/.local/share/man/man1
        folder: PathBuf,
    },
}

#[derive(Args)]
pub(super) struct PlanArguments {
    /// Exit with 1 if a schema change or a bad row is due
    #[arg(long)]
    pub check: bool,
    /// Write the migration file into --migrations for review, and apply nothing
    #[arg(long, requires = "migrations", conflicts_with = "server")]
    pub write: bool,
    #[command(flatten)]
    pub import: ImportArguments,
}

#[derive(Args)]
pub(super) struct RunArguments {
    /// The pipeline file, in YAML
    pub file: PathBuf,
    /// The imports to run; by default all
    pub names: Vec<String>,
    /// Show what the imports would do, and write nothing
    #[arg(long)]
    pub plan: bool,
    /// As --plan, and exit with 1 if a schema change or a bad row is due
    #[arg(long)]
    pub check: bool,
    /// A file whose store settings override the pipeline file's
    #[arg(long, value_name = "FILE")]
    pub credentials: Option<PathBuf>,
    #[command(flatten)]
    pub machine: Machine,
}

#[derive(Args)]
pub(super) struct ReplicateArguments {
    #[command(flatten)]
    pub spec: ReplicateSpec,
    /// Show how far the copy is behind, and how much log the source keeps for it
    #[arg(long, conflicts_with_all = ["drop", "resync"], help_heading = "The log")]
    pub status: bool,
    /// Remove the slot and the publication from the source; the copy stays
    #[arg(long, conflicts_with = "resync", help_heading = "The log")]
    pub drop: bool,
    #[command(flatten)]
    pub machine: Machine,
}

/// An import's flag as a replica has it. Those that do not apply are hidden, and refused by name.
fn for_replica(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "sources" => flag
            .required_unless_present(clap::builder::Resettable::Reset)
            .required(true)
            .value_name("postgres://USER@HOST/DATABASE")
            .help("The source"),
        "source_tables" => {
            flag.help("A table to follow, perhaps into a table of another name; repeatable")
        }
        "all_tables" => {
            flag.help("Follow every table, or those of one schema, and those that are added later")
        }
        "mode" => flag
            .help("mirror, the default, or history, which keeps every version")
            .hide_possible_values(true),
        "types" => flag.value_name("TABLE.COL=string").help(
            "Keep a column as text, for values such as infinity that the store lacks; repeatable",
        ),
        option if is_import_flag(&flag) && !ReplicateSpec::takes(option) => flag.hide(true),
        _ => flag,
    }
}

/// An import's flag as a consumer has it. Those that do not apply are hidden, and refused by name.
fn for_consumer(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "sources" => flag
            .required_unless_present(clap::builder::Resettable::Reset)
            .required(true)
            .value_name("kafka://HOST:PORT/TOPIC")
            .help(
                "The topic, or a pattern of topics with *; several brokers are separated by commas",
            ),
        "table" => flag.help(
            "The table, or schema.table; by default the topic's name. For a pattern, a name with *",
        ),
        "mode" => flag
            .help("append, the default, or upsert")
            .hide_possible_values(true),
        "format" => flag
            .help("json, the default, avro or arrow")
            .hide_possible_values(true),
        "batch_rows" => flag
            .help("Commit when there are this many messages")
            .help_heading("Batches"),
        "dead_letters" => flag
            .help("The table for what --on-error skip leaves out; TABLE_dead_letters by default"),
        "max_columns" => {
            flag.help("The most columns, past which keys go into _overflow; 500 by default")
        }
        // These apply, but `ConsumeSpec::takes` knows them by their keys: `type`, `null` and
        // `where`.
        "types" | "nulls" | "filter" => flag,
        option if is_import_flag(&flag) && !ConsumeSpec::takes(option) => flag.hide(true),
        _ => flag,
    }
}

#[derive(Subcommand)]
pub(super) enum JobsCommand {
    /// List the latest jobs
    List {
        /// How many
        #[arg(long, default_value_t = 50)]
        limit: usize,
        /// Only those that wrote this table
        #[arg(long)]
        table: Option<String>,
    },
    /// Delete the rows of an append that had --job-column, and free its key and its files
    Undo {
        /// The job's id
        job: String,
    },
    /// Show a job's receipt, or its state in a service
    Show {
        /// The job's id
        job: String,
    },
    /// Follow a service's job until it ends; exit with 1 if it stored nothing because it failed
    Watch {
        /// The job's id
        job: String,
    },
    /// Ask a service's job to roll back
    Cancel {
        /// The job's id
        job: String,
    },
}

#[derive(Args)]
pub(super) struct ServeArguments {
    /// A YAML file of stores and settings, which flags override
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Check the configuration, and exit
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub settings: ServerSettings,
}
