/** The tabs that are open on the first visit. */
export const examples = [
  `# Press the play button or Ctrl+Enter.
# The book on the left describes each field.
query Connections {
  # Both providers, as one list.
  connections(first: 5) {
    totalCount
    counts {
      connected
      needsAttention
      notConnected
    }
    nodes {
      provider
      name
      status
      ... on ServiceConnection {
        accountName
        statusReason
      }
      ... on TurnZeroConnection {
        expiresAt
      }
    }
    # A provider's failure is reported here.
    sources {
      provider
      state
    }
  }
  # Each provider has its own branch too.
  turnZero {
    connections {
      name
      expiresAt
    }
  }
}
`,
  `# Which Reasons are affected by the connections
# that need attention?
query Affected {
  connections(
    filter: { providers: [REASON], statuses: [NEEDS_ATTENTION] }
  ) {
    nodes {
      name
      ... on ServiceConnection {
        statusReason
        # Null if the service is not a plugin.
        dependents {
          # These name it as their own connection.
          own {
            reason {
              name
            }
          }
          # These may pick it.
          possible {
            reason {
              name
            }
          }
          # If it is not done, run this again.
          coverage {
            done
          }
        }
      }
    }
  }
}
`,
  `# What should a security review look at?
query Review {
  # Shared, and no check has passed for a day.
  neglected: connections(
    filter: { scopes: [ORGANIZATION], noSuccessWithinSeconds: 86400 }
    orderBy: LAST_SUCCESS
    first: 10
  ) {
    totalCount
    nodes {
      name
      ... on ServiceConnection {
        capabilities
        lastSuccessfulCheckAt
      }
    }
  }
  organization {
    # Where one account is shared. Uncached, it costs
    # a provider call for each Reason and plugin.
    pluginSurvey(filter: { modes: [SHARED], excluded: false }, first: 10) {
      totalCount
      nodes {
        slug
        reason {
          name
        }
        connection {
          accountName
        }
      }
      coverage {
        total
        checked
        done
        unknownSlugs
      }
    }
  }
}
`,
  `# Reason's services, a page at a time.
# For the next page, pass endCursor as "after".
query Services {
  organization {
    name
    services(
      first: 5
      filter: { statuses: [CONNECTED, NEEDS_ATTENTION] }
    ) {
      totalCount
      nodes {
        id
        name
        status
        connections {
          accountName
          scope
          status
          checkedAt
        }
      }
      pageInfo {
        hasNextPage
        endCursor
      }
    }
  }
}
`,
  `# How each Reason (an agent) uses each plugin.
# Slugs are spelled as in Reason's plugin catalog.
# The key needs the scopes mcp:read and sessions:read.
query PluginSettings {
  organization {
    pluginSettings(slugs: ["linear", "sentry"]) {
      slug
      reason {
        name
      }
      mode
      excluded
      connection {
        accountName
        status
      }
    }
  }
}
`,
  `# Invalidates your cached data, then reads again.
# It changes nothing at the providers.
mutation Refresh {
  refresh {
    query {
      connections {
        totalCount
        sources {
          provider
          state
          fetchedAt
        }
      }
    }
  }
}
`,
  `# Any query, sent again when its result changes.
# It runs until you press the stop button.
subscription LiveCounts {
  live {
    connections(orderBy: STATUS, first: 5) {
      counts {
        connected
        needsAttention
        notConnected
      }
      nodes {
        name
        status
      }
    }
  }
}
`,
  `# The state now, then an event for each change.
# It runs until you press the stop button.
subscription LiveUpdates {
  connectionUpdates {
    changes {
      kind
      previousStatus
      changedFields
      connection {
        name
        status
      }
    }
    sources {
      provider
      state
      fetchedAt
    }
    connections {
      name
      status
    }
  }
}
`,
  `# What changed, and whom did it affect? This needs
# an account with history, which the demo has.
query Events {
  events(first: 10) {
    nodes {
      observedAt
      kind
      subjectName
      changes {
        field
        before
        after
      }
      affectedReasons {
        name
        own
      }
    }
    recordedSince
  }
}
`,
];
