package simulator

type product struct{ id, name, description string }

// catalog is the data of the first services. A larger workspace repeats it with numeric suffixes.
var catalog = []product{
	{"linear", "Linear", "Create, search and update issues, projects and cycles."},
	{"sentry", "Sentry", "Look into errors, releases and slow transactions."},
	{"github", "GitHub", "Read code, review pull requests and manage issues."},
	{"slack", "Slack", "Search channels and post messages for the team."},
	{"notion", "Notion", "Read and edit pages and databases."},
	{"datadog", "Datadog", "Query metrics, logs and monitors."},
	{"pagerduty", "PagerDuty", "See who is on call and acknowledge incidents."},
	{"figma", "Figma", "Inspect designs, components and comments."},
	{"google-drive", "Google Drive", "Find and read shared documents and sheets."},
	{"stripe", "Stripe", "Look up customers, invoices and disputes."},
	{"kintai", "勤怠管理", "勤怠と休暇の申請を確認します。"},
	{"jira", "Jira", "Track tickets, sprints and releases."},
	{"confluence", "Confluence", "Search and update the team's wiki."},
	{"salesforce", "Salesforce", "Read accounts, leads and opportunities."},
	{"hubspot", "HubSpot", "Manage contacts, deals and campaigns."},
	{"zendesk", "Zendesk", "Triage and answer support tickets."},
	{"intercom", "Intercom", "Read conversations and help articles."},
	{"equipe-wiki", "Équipe Wiki", "Procédures internes et comptes rendus de l’équipe."},
	{"snowflake", "Snowflake", "Run read-only queries on the warehouse."},
	{"bigquery", "BigQuery", "Explore datasets and run queries."},
	{"postgresql", "PostgreSQL", "Inspect schemas and query replicas."},
	{"cloudflare", "Cloudflare", "Review DNS records, caches and workers."},
	{"vercel", "Vercel", "Follow deployments and read build logs."},
	{"gitlab", "GitLab", "Work with merge requests and pipelines."},
	{"grafana", "Grafana", "Read dashboards and alert rules."},
	{"google-calendar", "Google Calendar", "Find free time and book meetings."},
	{"gmail", "Gmail", "Search mail and prepare drafts."},
	{"microsoft-teams", "Microsoft Teams", "Read chats and post to channels."},
	{"airtable", "Airtable", "Read and change records in shared bases."},
	{"asana", "Asana", "Plan tasks, goals and portfolios."},
	{"dbt-cloud", "dbt Cloud", "Run jobs and trace the lineage of models."},
	{"amplitude", "Amplitude", "Chart funnels, retention and cohorts."},
	{"launchdarkly", "LaunchDarkly", "Review feature flags and their rollouts."},
	{"terraform-cloud", "Terraform Cloud", "Read plans, runs and workspace state."},
	{"elasticsearch", "Elasticsearch", "Search indices and check cluster health."},
	{"dropbox", "Dropbox", "Find, read and share files."},
	{"shopify", "Shopify", "Look up orders, products and stock."},
	{"quickbooks", "QuickBooks", "Read bills, expenses and reports."},
	{"status-page", "Status Page", "Publish incidents 🚦 and planned maintenance."},
}

// personalService is the last service. Its name puts the marker into even the smallest query for services.
var personalService = product{"personal-mcp", "Personal MCP (" + placeholder + ")", "An MCP server that only you can see."}

type team struct{ name, mailbox string }

var teams = []team{
	{"Platform", "platform"},
	{"Support", "support"},
	{"Données & Analyse", "data"},
	{"Security", "security"},
	{"東京オフィス", "tokyo-office"},
	{"Finance", "finance"},
	{"Release engineering", "releases"},
}

var reasonNames = []string{
	"Personal assistant",
	"Workspace assistant",
	"Incident responder",
	"Release notes",
	"Support triage",
	"Code reviewer",
	"Veille réglementaire",
	"Invoice checker",
	"翻訳アシスタント",
	"Weekly metrics",
}
