AWSTemplateFormatVersion: "2010-09-09"
Description: cxrelay's cloud on IoT Core, S3, RDS and ECS. docs/guides/cloud.md gives the steps around it.

Parameters:
  Image:
    Type: String
    Description: The image of deploy/Dockerfile, in ECR.
  Vpc:
    Type: AWS::EC2::VPC::Id
  VpcRange:
    Type: String
    Description: The VPC's CIDR block. The dashboard believes what a load balancer there says of clients.
  PublicSubnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Two or more zones, for the load balancer.
  PrivateSubnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Two or more zones, with a NAT gateway, for all else.
  IotEndpoint:
    Type: String
    Description: From `aws iot describe-endpoint --endpoint-type iot:Data-ATS`.
  DashboardHost:
    Type: String
    Description: The name that users type. Point it at the LoadBalancer output.
  DashboardCertificate:
    Type: String
    Description: The ARN of an ACM certificate for that name.
  Workers:
    Type: Number
    Default: 0
    Description: Tasks of two cores each. Leave it at 0 until the CloudCertificate secret is filled.

Conditions:
  Running: !Not [!Equals [!Ref Workers, "0"]]

Resources:
  # The name in a device's certificate is `<site>/<device>`, so one policy gives each its own topics.
  DevicePolicy:
    Type: AWS::IoT::Policy
    Properties:
      PolicyName: cxrelay-device
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: iot:Connect
            Resource:
              - !Sub arn:${AWS::Partition}:iot:*:*:client/${!iot:Certificate.Subject.CommonName}/*
          - Effect: Allow
            Action: iot:Publish
            Resource:
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/features
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/picture
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/sharp
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/receipt
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/status
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/ping
          - Effect: Allow
            Action: iot:Subscribe
            Resource:
              - !Sub arn:${AWS::Partition}:iot:*:*:topicfilter/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/reply
              - !Sub arn:${AWS::Partition}:iot:*:*:topicfilter/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/notice
              - !Sub arn:${AWS::Partition}:iot:*:*:topicfilter/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/pong
          - Effect: Allow
            Action: iot:Receive
            Resource:
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/cxrelay/v1/${!iot:Certificate.Subject.CommonName}/*

  CloudPolicy:
    Type: AWS::IoT::Policy
    Properties:
      PolicyName: cxrelay-cloud
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: iot:Connect
            Resource:
              - !Sub arn:${AWS::Partition}:iot:*:*:client/worker-*
              - !Sub arn:${AWS::Partition}:iot:*:*:client/dashboard-*
          - Effect: Allow
            Action: iot:Publish
            Resource:
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/cxrelay/v1/*
          - Effect: Allow
            Action: iot:Subscribe
            Resource:
              - !Sub arn:${AWS::Partition}:iot:*:*:topicfilter/cxrelay/v1/*
              - !Sub arn:${AWS::Partition}:iot:*:*:topicfilter/$share/*/cxrelay/v1/*
          - Effect: Allow
            Action: iot:Receive
            Resource:
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/cxrelay/v1/*
              - !Sub arn:${AWS::Partition}:iot:*:*:topic/$share/*/cxrelay/v1/*

  CloudCertificate:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: The cloud.pem that `cxrelay authority --aws` writes.

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: { SSEAlgorithm: AES256 }
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  # Not one that RDS manages: it would rotate that, and a running task never reads it again.
  DatabasePassword:
    Type: AWS::SecretsManager::Secret
    Properties:
      GenerateSecretString: { PasswordLength: 40, ExcludePunctuation: true }

  DatabaseSubnets:
    Type: AWS::RDS::DBSubnetGroup
    Properties:
      DBSubnetGroupDescription: cxrelay
      SubnetIds: !Ref PrivateSubnets

  Database:
    Type: AWS::RDS::DBInstance
    DeletionPolicy: Snapshot
    UpdateReplacePolicy: Snapshot
    Properties:
      Engine: postgres
      EngineVersion: "18"
      AllowMajorVersionUpgrade: true
      DBInstanceClass: db.m7g.large
      DBName: cxrelay
      MasterUsername: cxrelay
      MasterUserPassword: !Sub "{{resolve:secretsmanager:${DatabasePassword}}}"
      AllocatedStorage: "50"
      MaxAllocatedStorage: 2000
      StorageType: gp3
      StorageEncrypted: true
      MultiAZ: true
      BackupRetentionPeriod: 14
      DeletionProtection: true
      PubliclyAccessible: false
      DBSubnetGroupName: !Ref DatabaseSubnets
      VPCSecurityGroups: [!Ref DatabaseGroup]

  BalancerGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Anyone to the load balancer
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0 }

  TaskGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The load balancer to the dashboard
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 8080, ToPort: 8080, SourceSecurityGroupId: !Ref BalancerGroup }

  DatabaseGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Tasks to the database
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 5432, ToPort: 5432, SourceSecurityGroupId: !Ref TaskGroup }

  Balancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Subnets: !Ref PublicSubnets
      SecurityGroups: [!Ref BalancerGroup]

  Targets:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: !Ref Vpc
      TargetType: ip
      Protocol: HTTP
      Port: 8080
      HealthCheckPath: /healthz

  Listener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref Balancer
      Protocol: HTTPS
      Port: 443
      SslPolicy: ELBSecurityPolicy-TLS13-1-2-2021-06
      Certificates: [{ CertificateArn: !Ref DashboardCertificate }]
      DefaultActions: [{ Type: forward, TargetGroupArn: !Ref Targets }]

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 90

  StartingRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ecs-tasks.amazonaws.com } }
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonECSTaskExecutionRolePolicy
      Policies:
        - PolicyName: secrets
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: [!Ref DatabasePassword, !Ref CloudCertificate]

  RunningRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ecs-tasks.amazonaws.com } }
      Policies:
        - PolicyName: bucket
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:DeleteObjectVersion]
                Resource: !Sub ${Bucket.Arn}/*
              # Without ListBucket, S3 says "denied" of a key that is merely missing.
              - Effect: Allow
                Action: [s3:ListBucket, s3:ListBucketVersions]
                Resource: !GetAtt Bucket.Arn

  Cluster:
    Type: AWS::ECS::Cluster

  WorkerTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "2048"
      Memory: "4096"
      ExecutionRoleArn: !GetAtt StartingRole.Arn
      TaskRoleArn: !GetAtt RunningRole.Arn
      ContainerDefinitions:
        - Name: cxrelay
          Image: !Ref Image
          EntryPoint: [sh, -c, 'printf "%s\n" "$CLOUD_PEM" > cloud.pem && exec cxrelay "$@"', sh]
          Command: [worker]
          HealthCheck:
            Command: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/healthz')"]
            StartPeriod: 120
          Secrets:
            - { Name: PGPASSWORD, ValueFrom: !Ref DatabasePassword }
            - { Name: CLOUD_PEM, ValueFrom: !Ref CloudCertificate }
          Environment:
            - { Name: CXRELAY_DATABASE, Value: !Sub "postgresql://cxrelay@${Database.Endpoint.Address}/cxrelay" }
            - { Name: PGSSLROOTCERT, Value: /etc/rds.pem }
            - { Name: CXRELAY_S3__BUCKET, Value: !Ref Bucket }
            - { Name: CXRELAY_BROKER__HOST, Value: !Ref IotEndpoint }
            - { Name: CXRELAY_BROKER__CERTIFICATE, Value: cloud.pem }
            - { Name: CXRELAY_PROCESSES, Value: "2" }
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: worker

  DashboardTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "1024"
      Memory: "2048"
      ExecutionRoleArn: !GetAtt StartingRole.Arn
      TaskRoleArn: !GetAtt RunningRole.Arn
      ContainerDefinitions:
        - Name: cxrelay
          Image: !Ref Image
          EntryPoint: [sh, -c, 'printf "%s\n" "$CLOUD_PEM" > cloud.pem && exec cxrelay "$@"', sh]
          Command: [dashboard]
          PortMappings: [{ ContainerPort: 8080 }]
          Secrets:
            - { Name: PGPASSWORD, ValueFrom: !Ref DatabasePassword }
            - { Name: CLOUD_PEM, ValueFrom: !Ref CloudCertificate }
          Environment:
            - { Name: CXRELAY_DATABASE, Value: !Sub "postgresql://cxrelay@${Database.Endpoint.Address}/cxrelay" }
            - { Name: PGSSLROOTCERT, Value: /etc/rds.pem }
            - { Name: CXRELAY_S3__BUCKET, Value: !Ref Bucket }
            - { Name: CXRELAY_BROKER__HOST, Value: !Ref IotEndpoint }
            - { Name: CXRELAY_BROKER__CERTIFICATE, Value: cloud.pem }
            - { Name: CXRELAY_DASHBOARD__HOST, Value: 0.0.0.0 }
            - { Name: CXRELAY_DASHBOARD__URL, Value: !Sub "https://${DashboardHost}" }
            - { Name: FORWARDED_ALLOW_IPS, Value: !Ref VpcRange }
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: dashboard

  WorkerService:
    Type: AWS::ECS::Service
    Properties:
      Cluster: !Ref Cluster
      LaunchType: FARGATE
      TaskDefinition: !Ref WorkerTask
      DesiredCount: !Ref Workers
      NetworkConfiguration:
        AwsvpcConfiguration: { Subnets: !Ref PrivateSubnets, SecurityGroups: [!Ref TaskGroup] }

  DashboardService:
    Type: AWS::ECS::Service
    DependsOn: Listener
    Properties:
      Cluster: !Ref Cluster
      LaunchType: FARGATE
      TaskDefinition: !Ref DashboardTask
      DesiredCount: !If [Running, 2, 0]
      HealthCheckGracePeriodSeconds: 120
      LoadBalancers: [{ ContainerName: cxrelay, ContainerPort: 8080, TargetGroupArn: !Ref Targets }]
      NetworkConfiguration:
        AwsvpcConfiguration: { Subnets: !Ref PrivateSubnets, SecurityGroups: [!Ref TaskGroup] }

Outputs:
  LoadBalancer:
    Value: !GetAtt Balancer.DNSName
  CloudCertificate:
    Value: !Ref CloudCertificate
  Bucket:
    Value: !Ref Bucket
  Database:
    Value: !GetAtt Database.Endpoint.Address
  DatabasePassword:
    Value: !Ref DatabasePassword
  Cluster:
    Value: !Ref Cluster
  DashboardTask:
    Description: Run it once with another command to add the first user.
    Value: !Ref DashboardTask
  TaskGroup:
    Value: !Ref TaskGroup
