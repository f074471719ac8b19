// relay-compiler reads these tags. The test imports the generated artifacts, as Relay's Babel plugin would.
import { graphql } from "relay-runtime";

graphql`
  query operationsOverviewQuery($orderBy: ConnectionOrder!) {
    ...operations_connections @arguments(orderBy: $orderBy)
    organization {
      ...operations_services
      service(id: "linear") {
        ...operations_service
      }
    }
  }
`;

graphql`
  fragment operations_service on Service @refetchable(queryName: "ServiceRefetchQuery") {
    name
    status
  }
`;

graphql`
  fragment operations_connections on Query
  @argumentDefinitions(first: { type: "Int", defaultValue: 25 }, after: { type: "String" }, orderBy: { type: "ConnectionOrder!" })
  @refetchable(queryName: "ConnectionsPageQuery") {
    connections(first: $first, after: $after, orderBy: $orderBy) @connection(key: "operations_connections") {
      edges {
        node {
          key
          name
        }
      }
    }
  }
`;

graphql`
  fragment operations_services on Organization
  @argumentDefinitions(first: { type: "Int", defaultValue: 15 }, after: { type: "String" })
  @refetchable(queryName: "ServicesPageQuery") {
    services(first: $first, after: $after) @connection(key: "operations_services") {
      edges {
        node {
          key
          name
        }
      }
    }
  }
`;

graphql`
  query operationsDeferringQuery {
    organization {
      name
      ...operations_reasons @defer
    }
  }
`;

graphql`
  fragment operations_reasons on Organization {
    reasons {
      name
    }
  }
`;
